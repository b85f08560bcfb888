"""Starts a target under its framework's launcher, and stays with it to the end."""
