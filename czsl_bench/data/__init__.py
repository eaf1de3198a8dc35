"""Datasets and word vectors on disk: reading, checking, downloading and importing them."""
