"""Measurements of speed. `make bench` runs them all; docs/benchmarks.md has the results."""
