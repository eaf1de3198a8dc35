"""DCDA (Geng et al.): Dual Cross-composition Feature Decomposing Adapters."""
