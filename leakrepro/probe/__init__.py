"""The part of leakrepro that runs inside the target's processes.

It is loaded by path, as `_leakrepro_probe`, into an interpreter that may lack leakrepro. So it uses
relative imports, the standard library alone, and nothing newer than Python 3.9.
"""
