"""The launcher's failures. Each has a message for people."""


class BadSettings(Exception):
    """No retry would help."""


class NoAnswer(Exception):
    """The assembler was not reached, refused, or was not understood. Always worth a retry."""


class CannotStart(Exception):
    def __init__(self, detail: str, status: int = 1) -> None:
        super().__init__(detail)
        self.status = status
