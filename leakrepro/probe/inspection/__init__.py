"""Decides when to look into a process that grows, and has a copy of the process do the looking."""
