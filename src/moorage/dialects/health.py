"""The node annotations by which agents, operators and the scheduler speak of health. docs/formats.md has them."""

import msgspec

from moorage.dialects.fields import decode_annotation
from moorage.model.health import Orders, Report

REPORT = "moorage.dev/health"  # By the agent.
ORDERS = "moorage.dev/device-orders"  # By operators.
RESET_PERMIT = "moorage.dev/reset-permit"  # By the scheduler: the request that it allows.
_VERSION = 1


def read_report(text: str) -> Report:
    return decode_annotation(REPORT, text, Report, _VERSION) if text else Report()


def read_orders(text: str) -> Orders:
    return decode_annotation(ORDERS, text, Orders, _VERSION) if text else Orders()


def write(record: Orders | Report) -> str:
    return msgspec.json.encode({"version": _VERSION} | msgspec.to_builtins(record), order="deterministic").decode()
