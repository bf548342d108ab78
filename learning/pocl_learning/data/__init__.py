"""Reading data sets, dealing them to miners, and withholding segments."""
