"""The run directory and its journal. Reading them loads neither torch nor Ray."""
