"""Runs the trials that a search requests: in this process, or on Ray."""
