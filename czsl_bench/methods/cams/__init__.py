"""CAMS (Yang et al., 2025): latent vectors read the tower through a gated attention."""
