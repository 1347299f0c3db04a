"""Kubernetes' rules about which nodes a pod may use."""

from enum import StrEnum

from msgspec import Struct

# Stands for a node's name among its labels, so that field selectors need no separate path. No label can be called this.
NODE_NAME_KEY = ".metadata.name"
CORDON_KEY = "node.kubernetes.io/unschedulable"
UNREACHABLE_KEY = "node.kubernetes.io/unreachable"


class Operator(StrEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"
    GREATER = "Gt"
    LESS = "Lt"


class Requirement(Struct, frozen=True):
    """A test of one label."""

    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        match self.operator:
            case Operator.IN:
                return value in self.values
            case Operator.NOT_IN:
                return value not in self.values
            case Operator.EXISTS:
                return value is not None
            case Operator.DOES_NOT_EXIST:
                return value is None
            case Operator.GREATER | Operator.LESS:
                if value is None or len(self.values) != 1:
                    return False
                label, bound = _integer(value), _integer(self.values[0])
                if label is None or bound is None:
                    return False
                return label > bound if self.operator is Operator.GREATER else label < bound

    def __str__(self) -> str:
        if self.operator is Operator.IN and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator} {','.join(self.values)}".rstrip()


def _integer(text: str) -> int | None:
    digits = text.removeprefix("-")
    return int(text) if digits.isascii() and digits.isdecimal() and len(digits) < 64 else None


class Taint(Struct, frozen=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Struct, frozen=True):
    key: str = ""  # Empty matches every key.
    value: str | None = None  # None matches every value.
    effect: str = ""  # Empty matches every effect.

    def covers(self, taint: Taint) -> bool:
        return self.key in ("", taint.key) and self.value in (None, taint.value) and self.effect in ("", taint.effect)


class NodeRules(Struct, frozen=True, kw_only=True, cache_hash=True):
    selector: tuple[Requirement, ...] = ()  # All must hold.
    affinity: tuple[tuple[Requirement, ...], ...] | None = None  # One term must hold whole; an empty term never does.
    tolerations: tuple[Toleration, ...] = ()
    # What each of its volumes allows, with the volume's name. Each is judged as `affinity` is, and all must hold.
    volumes: tuple[tuple[str, tuple[tuple[Requirement, ...], ...]], ...] = ()
    preferred: tuple[tuple[int, tuple[Requirement, ...]], ...] = ()  # Weights, and the terms that earn them.

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.covers(taint) for toleration in self.tolerations)


NO_RULES = NodeRules()


class HostPort(Struct, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ""  # Empty means every address.

    def clashes_with(self, other: "HostPort") -> bool:
        if (self.port, self.protocol) != (other.port, other.protocol):
            return False
        return not self.address or not other.address or self.address == other.address
