"""IMAX (TPAMI 2025): a pair is also a complex vector, with its attribute as the imaginary part."""
