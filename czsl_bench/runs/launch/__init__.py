"""Hands runs to submitit: as a Slurm job array, or as local jobs that go the same way."""
