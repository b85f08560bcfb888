"""The run folder: the only link between recording and analysis."""
