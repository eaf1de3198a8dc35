"""CAILA (Zheng, Zhu and Nevatia, 2024): Concept-Aware Intra-Layer Adapters."""
