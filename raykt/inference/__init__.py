"""Predictions and knowledge states from trained models, and the export format."""
