"""`at.adopt`: code that was written for NumPy runs on tensors, with no line changed."""
