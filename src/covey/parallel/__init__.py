"""Ranks: the communicator, the scheduler of model runs, and signals."""
