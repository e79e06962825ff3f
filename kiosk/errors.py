"""The base class of errors that are reported to users without a traceback."""


class KioskError(Exception):
    """Invalid usage, configuration or input. The message is one line that names the file or key."""
