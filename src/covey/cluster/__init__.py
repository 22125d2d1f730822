"""This process's launcher, SLURM job, cores and variables. Imports nothing slow."""
