"""Metrics, bootstrap comparisons, and the distances of states from the ground truth."""
