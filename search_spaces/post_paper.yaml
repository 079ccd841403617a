# The models without text that the POST thesis compares (Sartoni, Politecnico di Milano 2022).
models:
  majority:
  dkt:
  dkt_by_item: {model: dkt, by: item, default_ranges: true, needs: [item, skill]}
  saint_plus: {recency: false, default_ranges: true}  # as published, since POST has no such bias
  post:
  post_m:
