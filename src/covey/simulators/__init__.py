"""Points in, model outputs out: in process, by program, or over Dask."""
