"""Runs a described job, in a guarded workspace if asked, and judges whether it has a given leak."""
