"""Data, models, training, clipping and methods."""
