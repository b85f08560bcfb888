"""Packs a run and its reproducer for a bug report, and replays such a bundle."""
