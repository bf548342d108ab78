"""A model's weights as named arrays, whatever framework trained them."""
