"""`scipy.sparse`: a constant pattern with a tensor of stored values."""
