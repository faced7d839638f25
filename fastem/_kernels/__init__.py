"""Compiled code, and the only importer of Numba. Arrays and scalars go in and come out."""
