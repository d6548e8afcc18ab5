"""Tensors, ops and the one path on which ops execute."""
