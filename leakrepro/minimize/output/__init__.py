"""Writes repro.py and its folder."""
