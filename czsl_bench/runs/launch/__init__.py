"""Submits runs through submitit, as a Slurm job array or as local jobs."""
