"""Programs as syntax trees. Nothing here knows of processes."""
