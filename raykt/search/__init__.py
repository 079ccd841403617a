"""Decides which trials a sweep runs: the search space, the budget, the sampler, the pruner and the scheduler."""
