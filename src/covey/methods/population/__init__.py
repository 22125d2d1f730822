"""Monte Carlo with a population of particles, for a likelihood that is cheap to evaluate."""
