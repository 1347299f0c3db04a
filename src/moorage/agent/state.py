"""The agent's own files on the node. Each is JSON with a version, and is replaced whole or not at all."""

import logging
import os
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from moorage.inputs.files import read_file
from moorage.inputs.json_text import MALFORMED
from moorage.model.errors import InvalidInput

log = logging.getLogger(__name__)

T = TypeVar("T")
VERSION = 1


class _Envelope(Struct):
    version: int
    content: Raw


class StateFile(Generic[T]):
    def __init__(self, path: Path, type: type[T]) -> None:
        self._path = path
        self._type = type
        self._stored = b""

    def load(self) -> T | None:
        """A garbled file is put aside and counts as none. One from a later Moorage is an error, and is left alone."""
        try:
            self._stored = read_file(self._path)
            envelope = msgspec.json.decode(self._stored, type=_Envelope)
            if envelope.version != VERSION:
                raise InvalidInput(
                    f"{self._path} has version {envelope.version}, and this Moorage reads version {VERSION}."
                )
            return msgspec.json.decode(envelope.content, type=self._type)
        except FileNotFoundError:
            return None
        except MALFORMED as error:
            aside = self._path.replace(self._path.with_suffix(".garbled"))
            log.warning("%s is garbled (%s), and has been moved to %s", self._path, error, aside)
            return None

    def save(self, content: T) -> None:
        data = msgspec.json.encode(_Envelope(VERSION, Raw(msgspec.json.encode(content, order="deterministic"))))
        if data != self._stored:
            unfinished = self._path.with_suffix(".tmp")
            with unfinished.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(self._path)
            self._stored = data
