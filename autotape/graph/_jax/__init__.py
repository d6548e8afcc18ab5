"""Functions as JAX code. Only `tracing` can be imported without JAX."""
