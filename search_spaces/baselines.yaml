# The standard baselines, each over its own ranges.
models: [majority, bkt, best_lr, dkt, dkvmn, deep_irt, sakt, akt, simplekt]
