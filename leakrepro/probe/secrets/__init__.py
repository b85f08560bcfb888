"""Finds secrets by name, by shape and by value. In the probe, since only it sees a job's own."""
