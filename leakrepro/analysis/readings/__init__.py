"""Decides what a process's trends mean together: which resource leaks, if any."""
