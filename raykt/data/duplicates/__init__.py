"""Histories that occur more than once: under several ids in one log, or in both training and evaluation data."""
