"""Reads the program's source, in a snapshot, for the statements that fill or bound a container."""
