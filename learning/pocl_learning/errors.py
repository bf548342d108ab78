"""The error that a user can cure."""


class BadInput(ValueError):
    """A file or setting cannot be used. The message names the file, the place and the cure."""
