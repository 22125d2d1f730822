"""Model runs on Dask workers."""
