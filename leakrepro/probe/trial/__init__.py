"""The minimizer's part of the probe: runs a candidate quickly, and keeps it from doing harm."""
