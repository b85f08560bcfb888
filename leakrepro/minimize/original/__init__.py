"""The user's program before it is reduced: its first run, its files and its leak."""
