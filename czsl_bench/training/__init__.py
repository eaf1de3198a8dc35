"""Builds a model, trains it and scores it."""
