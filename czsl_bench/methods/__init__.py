"""The built-in methods. Like a plugin, they import `czsl_bench.api` and one another alone."""
