"""Passes over the rows: parameters in, statistics out. Buffers, precision, threads and Dask
stay inside."""
