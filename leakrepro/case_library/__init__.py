"""Finds, reads and creates cases: scripts that declare what a run of them should find."""
