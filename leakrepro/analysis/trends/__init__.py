"""Finds the shape and the slope of one series of samples."""
