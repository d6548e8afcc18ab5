"""`at.function`: signatures, guards, and the variants that calls choose between."""
