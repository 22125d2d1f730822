"""An emulator of the model's outputs: the exact sampler's proposal, and a method of its own."""
