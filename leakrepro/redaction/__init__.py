"""Keeps secrets out of what is posted: reports and bundles."""
