"""Parameters, priors, noise and the log posterior, on arrays."""
