"""Runs targets, and compares what they do with what is expected of them."""
