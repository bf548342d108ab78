"""Keras models: building, checking, training and exporting them."""
