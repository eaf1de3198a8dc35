"""GDE (Berasi et al., 2025): a pair is the sum of two directions on the sphere of features."""
