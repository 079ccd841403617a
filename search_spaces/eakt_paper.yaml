# The models that the EAKT paper compares (Pu et al., Scientific Reports 2022), each over its own ranges.
models:
  dkt:
  sakt:
  eakt_q: &as_published {default_ranges: true, recency: false, recurrent: false, evidence: false}
  eakt_p: *as_published
  eakt_o: *as_published
  eakt: *as_published
