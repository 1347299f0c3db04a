"""The node annotations by which agents, operators and the scheduler speak of health. docs/formats.md has them."""

from typing import TypeVar

import msgspec

from moorage.inputs.json_text import MALFORMED
from moorage.model.errors import InvalidInput
from moorage.model.health import Orders, Report

REPORT = "moorage.dev/health"  # By the agent.
ORDERS = "moorage.dev/device-orders"  # By operators.
RESET_PERMIT = "moorage.dev/reset-permit"  # By the scheduler: the request that it allows.
_VERSION = 1

_Stored = TypeVar("_Stored", Orders, Report)


class _Versioned(msgspec.Struct):
    version: int


def read_report(text: str) -> Report:
    return _read(REPORT, text, Report)


def read_orders(text: str) -> Orders:
    return _read(ORDERS, text, Orders)


def write(record: Orders | Report) -> str:
    return msgspec.json.encode({"version": _VERSION} | msgspec.to_builtins(record), order="deterministic").decode()


def _read(key: str, text: str, type: type[_Stored]) -> _Stored:
    """No annotation is an empty record."""
    try:
        if text and (version := msgspec.json.decode(text, type=_Versioned).version) != _VERSION:
            raise InvalidInput(f"annotation {key} has version {version}, and this Moorage reads version {_VERSION}")
        return msgspec.json.decode(text or "{}", type=type)
    except MALFORMED as error:
        raise InvalidInput(f"annotation {key} is garbled ({error})") from None
