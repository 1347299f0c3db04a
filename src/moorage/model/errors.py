"""The root of the errors that are meant for people."""

LONGEST_ERROR = 4000


class MoorageError(Exception):
    """A failure whose text names the cause. The command line prints it without a traceback."""

    def __str__(self) -> str:
        # It may quote input with a lone surrogate, which no annotation or Event could carry.
        return shortened(super().__str__().encode(errors="backslashreplace").decode())


class InvalidInput(MoorageError):
    """An object, file or setting says something that cannot be understood or cannot be true."""


class NoSuchObject(InvalidInput):
    """A person has named a pod, gang, instance or node that does not exist."""


def shortened(message: str) -> str:
    """Input that it quotes may be of any length. The cause comes before that and the cure after, so the middle goes."""
    kept = (LONGEST_ERROR - 3) // 2
    return message if len(message) <= LONGEST_ERROR else f"{message[:kept]}...{message[-kept:]}"
