"""The calibration methods. They import no MPI, Dask or HDF5."""
