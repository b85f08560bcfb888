"""Finds a program's steps without edits to it. docs/steps.md gives the rules."""
