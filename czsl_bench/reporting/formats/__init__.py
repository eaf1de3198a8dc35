"""One module for each output format. Each makes names safe in its own way."""
