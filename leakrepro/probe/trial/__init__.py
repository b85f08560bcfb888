"""The minimizer's part of the probe: forks trials from a warm process, and measures them."""
