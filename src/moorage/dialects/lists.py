"""The text that HAMi and volcano-xpu both use for lists of devices: fields end in `,`, and devices in `:`."""

import re

from moorage.model.devices import MAX_DEVICES
from moorage.model.errors import InvalidInput

_INTEGER = re.compile(r"-?[0-9]{1,10}")
_DEVICE_ID = re.compile(r"[^\s,:;][^,:;]*")
_LONGEST_QUOTE = 80
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def records(text: str) -> list[list[str]]:
    """The fields of each device."""
    pieces = [piece for piece in text.split(":") if "," in piece]
    if len(pieces) > MAX_DEVICES:
        raise InvalidInput(f"lists {len(pieces):,} devices, and a node may have {MAX_DEVICES:,}")
    return [piece.strip().split(",") for piece in pieces]


def integer(text: str, most: int = 2**30, least: int = 0) -> int:
    if not (_INTEGER.fullmatch(text) and least <= int(text) <= most):
        raise InvalidInput(f"has {quoted(text)} in place of a number from {least} to {most:,}")
    return int(text)


def device_id(text: str) -> str:
    """One that reads back from a pod's list as it was written."""
    if not _DEVICE_ID.fullmatch(text):
        raise InvalidInput(f"has the id {quoted(text)}, which a pod's list of devices could not hold")
    return text


def truth(text: str) -> bool:
    if (value := _TRUTHS.get(text.lower())) is None:
        raise InvalidInput(f"has {quoted(text)} in place of true or false")
    return value


def misshapen(fields: list[str], expected: str) -> InvalidInput:
    return InvalidInput(f"has the entry {quoted(','.join(fields))}, which is not {expected}")


def quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")
