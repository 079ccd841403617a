"""Interaction logs: reading, sequences, splits, batches, summaries and the simulator."""
