"""From a run folder to a verdict. Nothing here runs or changes anything."""
