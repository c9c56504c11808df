"""The error that the command line prints without a traceback."""


class SegbError(Exception):
    """A fault that the user can mend. The message names the cause."""
