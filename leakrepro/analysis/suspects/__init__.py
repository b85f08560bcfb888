"""From a process's snapshots to what is retained, what holds it, and which line made it."""
