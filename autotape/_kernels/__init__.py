"""Tuned code on NumPy arrays, and the way to BLAS. Nothing here knows a tensor or an op."""
