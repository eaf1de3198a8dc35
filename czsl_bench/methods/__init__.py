"""The built-in methods. They import only `czsl_bench.api` and one another, as a plugin would."""
