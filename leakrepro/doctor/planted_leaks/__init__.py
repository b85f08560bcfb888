"""The scripts that leak on purpose. Each is copied out and run as any target is.

They run in the user's interpreter, so they need nothing of leakrepro and nothing newer than
Python 3.9. The one argument is an order, in JSON: `kind`, `size`, `steps`, `pause`, and `facts`, a
file for what only the script can learn. The comment "planted" marks the lines to be blamed.
"""
