"""Selects among a run's trials: confirmation, ensembles and refits."""
