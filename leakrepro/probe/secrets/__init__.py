"""Finds secrets by name, by shape and by value.

It is in the probe, since only the probe sees the variables that a job sets for itself.
"""
