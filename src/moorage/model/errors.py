"""The root of the errors that are meant for people."""


class MoorageError(Exception):
    """A failure whose text names the cause. The command line prints it without a traceback."""


class InvalidInput(MoorageError):
    """An object, file or setting says something that cannot be understood or cannot be true."""
