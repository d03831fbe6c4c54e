"""Chunks, the access rule, models and search."""
