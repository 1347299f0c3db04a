"""Limits on the device memory and cores that a namespace may hold."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from moorage.model.rules import Requirement


class Account(Struct, frozen=True, cache_hash=True):
    """All that decides which quotas a pod counts against."""

    namespace: str
    scopes: tuple[tuple[str, str], ...] = ()  # Those that it is in, each with a value such as its priority class.
    queue: str = ""  # As the pod names it.
    foreign_queues: tuple[str, ...] = ()  # Those that it names for other schedulers. They count only if they exist.


class Measure(StrEnum):
    MEMORY = "memory"
    CORES = "cores"


Meter = tuple[str, Measure]  # With a family of resources.


class Limit(Struct, frozen=True):
    amount: int  # MiB, or cores.
    key: str  # As its author wrote it, for messages.


class Quota(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    limits: Mapping[Meter, Limit] = {}
    scopes: tuple[Requirement, ...] = ()  # All must hold of an account's scopes.
    problem: str = ""  # Why it cannot be read. It then refuses every device.

    def covers(self, account: Account) -> bool:
        scopes = dict(account.scopes)
        return all(requirement.accepts(scopes.get(requirement.key)) for requirement in self.scopes)
