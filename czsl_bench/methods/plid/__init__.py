"""PLID (Bao et al., 2024): descriptions of each pair refine its prompt, and set a margin."""
