"""Puts an analysis into words, and shows the report or a run in progress to a person."""
