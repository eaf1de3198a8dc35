"""ClusPro (Qu et al., 2025): each primitive keeps several prototypes, found by clustering."""
