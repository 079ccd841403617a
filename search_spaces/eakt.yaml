# EAKT: the learning rate, the number of knowledge components, and the head with its sigmoid(m + k·F).
models:
  eakt:
    lr: {low: 0.001, high: 0.015, log: true}
    kc_count: {low: 5, high: 64}
    m: {low: 0, high: 10}
    k: {low: 0.5, high: 20, log: true}
    head: [sum, product, projection]
