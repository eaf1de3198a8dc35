"""Fetches and arranges the datasets whose cards say where they come from."""
