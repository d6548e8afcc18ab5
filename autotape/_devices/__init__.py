"""Devices: where values live, and where their ops run."""
