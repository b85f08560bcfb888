"""Applies the passes to a program until none can make it smaller."""
