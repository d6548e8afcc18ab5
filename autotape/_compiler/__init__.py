"""Graphs: tracing, passes and control flow."""
