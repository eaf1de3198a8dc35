"""DFSP (Lu et al., 2023): soft prompts, decomposed by primitive and fused with the image."""
