"""Judges a recorded run. It only reads, and leaves the choice of words to `report`."""
