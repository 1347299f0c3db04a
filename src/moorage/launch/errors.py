"""The launcher's failures. Each has a message for people."""

_LONGEST_MESSAGE = 4000


class BadSettings(Exception):
    """No retry would help."""


class NoAnswer(Exception):
    """The assembler was not reached, refused, or was not understood. Always worth a retry."""

    def __str__(self) -> str:
        return super().__str__()[:_LONGEST_MESSAGE]  # It may quote an answer of any length.


class CannotStart(Exception):
    def __init__(self, detail: str, status: int = 1) -> None:
        super().__init__(detail)
        self.status = status
