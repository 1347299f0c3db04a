"""Why a launcher gets no order."""

from http import HTTPStatus

from moorage.model.errors import MoorageError


class Refusal(MoorageError):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class NoInstance(Refusal):
    """The pod's label names an Instance that was deleted, or has yet to be made."""
