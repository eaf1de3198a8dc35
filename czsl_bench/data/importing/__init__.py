"""Turns a user's photos and labels into a dataset. Only `command` imports torch."""
