"""Decides when to inspect a process that grows, and takes its snapshots in a frozen copy."""
