"""The errors that leakrepro raises on purpose."""


class UsageError(Exception):
    """Bad usage or input. The message is one line that names the cause and the mend."""
