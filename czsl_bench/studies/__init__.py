"""Studies: a grid with overrides, and the table or plot that it yields."""
