"""Finds in a process's snapshots what is retained, what holds it, and which line made it."""
