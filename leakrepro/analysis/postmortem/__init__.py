"""Finds why a job failed: which process ended first, and how, or which one the others wait for."""
