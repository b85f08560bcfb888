"""Lays a finished report out, with one module for each output format."""
