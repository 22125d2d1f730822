"""Markov chain samplers, their pooling and their stopping rule, on arrays."""
