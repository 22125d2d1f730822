"""What a posterior says about its priors and its fit, from stored numbers alone. Arrays only."""
