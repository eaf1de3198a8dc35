"""Troika (Huang et al., 2024): three prompt branches, with cross-modal traction."""
