"""The passes. Each is a function from a program to the edits that might make it smaller."""
