"""One module for each command of `pocl`, loaded only when that command runs."""
