"""Writes a process's samples and events to the run folder."""
