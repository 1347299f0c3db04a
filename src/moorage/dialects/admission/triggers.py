"""Which pods ask for accelerators: once for the webhook, and once in CEL for the API server."""

import json

from msgspec import Struct

from moorage.dialects import objects
from moorage.dialects.catalog import Catalog
from moorage.dialects.vendors import Protocol
from moorage.dialects.xpu import keys as xpu


class Triggers(Struct, frozen=True):
    unless_zero: frozenset[str]  # Charts write `nvidia.com/gpu: 0` for an ordinary pod.
    always: frozenset[str]  # volcano-xpu calls a 0 invalid, so its author is told.
    prefix: str = xpu.TYPE_RESOURCE

    def match(self, amounts: objects.Quantities) -> bool:
        return any(
            (name in self.unless_zero and str(amount) != "0") or name in self.always or name.startswith(self.prefix)
            for name, amount in amounts.items()
        )

    def expression(self) -> str:
        """It must not fail, since that would refuse an ordinary pod. The API server spells every zero as 0."""
        containers = " + ".join(_or_else(f"object.spec.{field}", "[]") for field in ("initContainers", "containers"))
        amounts = ", ".join(_or_else(f"c.resources.{field}", "{}") for field in ("limits", "requests"))
        return (
            f"({containers}).exists(c, has(c.resources) && [{amounts}].exists(amounts, amounts.exists(name, "
            f'(name in {json.dumps(sorted(self.unless_zero))} && amounts[name] != "0") '
            f"|| name in {json.dumps(sorted(self.always))} || name.startsWith({json.dumps(self.prefix)}))))"
        )


def triggers_of(catalog: Catalog) -> Triggers:
    unless_zero: set[str] = set()
    always: set[str] = set()
    for vendor in catalog.vendors:
        names = always if vendor.protocol is Protocol.XPU else unless_zero
        names.update(filter(None, (vendor.count, vendor.memory, vendor.memory_percent, vendor.cores)))
    return Triggers(frozenset(unless_zero), frozenset(always))


def _or_else(field: str, empty: str) -> str:
    return f"(has({field}) && {field} != null ? {field} : {empty})"
