"""Shows a report, or a run in progress, to a person."""
