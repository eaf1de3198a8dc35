"""Datasets on disk, their images and the feature cache."""
