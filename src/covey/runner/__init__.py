"""Joins the parts: the MPI driver, signals, and continuing a run."""
