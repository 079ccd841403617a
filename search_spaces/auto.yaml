# The default space. Accurate, fast models come first, and each starts with its defaults. After the first three families,
# every fourth trial starts the next one; the other trials go to the family with the highest upper bound on its AUC.
share: adaptive
models:
  tally:
  tally_text: {model: tally, encoder: count, default_ranges: true, needs: text, optional: true}  # count needs no download
  best_lr:
  dkt:
  simplekt:
  eakt:
  akt:
  nlp_dkt: {default_ranges: true, optional: true}
  dkt_by_item: {model: dkt, by: item, default_ranges: true, needs: [item, skill]}
  post_m:
  saint_plus: {needs: time or elapsed}
  bkt: {needs: skill}
  dkvmn:
  sakt:
  post:
  nlp_post: {default_ranges: true, optional: true}
  deep_irt:
  atc:
  saint:
