"""The HDF5 layout, checkpoints and the run lock."""
