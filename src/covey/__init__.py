"""Bayesian calibration of expensive simulators."""
