"""Python's loops as loops of a graph: right, or else unrolled.

While a function is traced, `sources` gives each function that it can reach code in which a loop
first offers itself to `sites`. There `statements`, `expressions` and `calls` interpret the body's
syntax tree on symbols, and so see every effect before it happens. `regions` makes ops of the loops
and branches that they meet. If anything stops them, Python runs the loop as it was written.
"""
