"""Embeddings of exercise texts."""
