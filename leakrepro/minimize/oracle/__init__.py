"""Runs candidates, and decides whether each still has the original's leak."""
