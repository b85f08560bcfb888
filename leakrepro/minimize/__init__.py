"""Shrinks a leaking project to one small file with the same leak."""
