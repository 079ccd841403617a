"""The fit loop, its data and its checkpoints."""
