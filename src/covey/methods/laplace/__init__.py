"""Finite differences, VBayes, SQP and covariance analysis, on arrays."""
