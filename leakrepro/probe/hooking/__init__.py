"""Hooks into the program's functions and imports without disturbing it."""
