"""What each namespace holds against its quotas. Only namespaces that have one are counted."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from moorage.model.devices import Ask, Grant, Role, Share
from moorage.model.nodes import Node
from moorage.model.quotas import Account, Measure, Meter, Quota
from moorage.model.requests import Booking, Request
from moorage.placement.books import peak_loads

Usage = Counter[Meter]
Build = tuple[str, int]  # A model and its size in MiB.


class Excess(Struct, frozen=True):
    text: str  # It holds nothing that changes with use, so a condition that quotes it stays true.
    detail: str = ""
    builds: frozenset[Build] = frozenset()  # Those that a queue's limit is on.

    def __str__(self) -> str:
        return f"{self.text}; {self.detail}" if self.detail else self.text


class Quotas:
    def __init__(self, bookings: Mapping[str, Booking]) -> None:
        self.by_namespace: dict[str, dict[str, Quota]] = {}
        self.eased: set[str] = set()  # Namespaces that may have more to spare. Whoever acts on that empties it.
        self._bookings = bookings
        self._held: dict[str, dict[Account, Usage]] = {}
        self._kept: dict[Hashable, tuple[Account, Usage]] = {}

    def set(self, quota: Quota) -> None:
        """One step, so that a change leaves no moment with no limit."""
        namespace = quota.namespace
        if not quota.limits and not quota.problem:
            self.remove(namespace, quota.name)
            return
        if namespace not in self.by_namespace:
            self.by_namespace[namespace], self._held[namespace] = {}, {}
            for booking in self._bookings.values():
                if booking.account and booking.account.namespace == namespace:
                    self.charge(booking, 1)
        if self.by_namespace[namespace].get(quota.name) != quota:
            self.by_namespace[namespace][quota.name] = quota
            self.eased.add(namespace)

    def remove(self, namespace: str, name: str) -> None:
        if self.by_namespace.get(namespace, {}).pop(name, None):
            self.eased.add(namespace)
            if not self.by_namespace[namespace]:
                del self.by_namespace[namespace], self._held[namespace]

    def charge(self, booking: Booking, sign: int) -> None:
        account = booking.account
        if account and booking.grants and (held := self._held.get(account.namespace)) is not None:
            usage = held.setdefault(account, Counter())
            for meter, amount in usage_of(booking.grants).items():
                usage[meter] += sign * amount
            if sign < 0:
                self.eased.add(account.namespace)

    def keep(self, heir: Hashable, account: Account, usage: Usage) -> None:
        """Set some aside for a moved pod's replacement, until `let_go`."""
        self._kept[heir] = account, usage

    def let_go(self, heir: Hashable) -> None:
        if kept := self._kept.pop(heir, None):
            self.eased.add(kept[0].namespace)

    def used(self, quota: Quota) -> Usage:
        return _covered(quota, self._held[quota.namespace].items())

    def excess(
        self, namespace: str, additions: Iterable[tuple[Account, Usage]], *, mind_kept: bool = False
    ) -> Excess | None:
        """The first limit that all of these together would pass. One that they do not add to never counts."""
        additions = list(additions)
        kept = [each for each in self._kept.values() if each[0].namespace == namespace] if mind_kept else ()
        for name, quota in sorted(self.by_namespace.get(namespace, {}).items()):
            wanted = _covered(quota, additions)
            if quota.problem and any(usage for _, usage in additions):
                return Excess(f"the quota {name} cannot be read, so it allows no devices: {quota.problem}")
            used = self.used(quota) if wanted else wanted
            if kept:
                used = used + _covered(quota, kept)
            for meter, limit in quota.limits.items():
                if wanted[meter] > 0 and used[meter] + wanted[meter] > limit.amount:
                    unit = " MiB" if meter[1] is Measure.MEMORY else " cores"
                    return Excess(
                        f"exceeding resource quota {name}, whose {limit.key} allows {limit.amount:,}{unit}",
                        f"{used[meter]:,} are in use, and it needs {wanted[meter]:,} or more",
                    )
        return None

    def least_excess(self, account: Account, request: Request) -> Excess | None:
        """Whether a request is over quota on any device at all."""
        if account.namespace not in self.by_namespace:
            return None
        return self.excess(account.namespace, [(account, least_usage(request))])


def usage_of(grants: Iterable[Grant]) -> Usage:
    """The most that a pod uses at any one time. Its devices count as one, so it is the same wherever it is placed."""
    families: dict[str, list[Grant]] = {}
    for grant in grants:
        pooled = Share("", sum(s.memory_mib for s in grant.shares), sum(s.cores for s in grant.shares))
        families.setdefault(grant.family, []).append(Grant(grant.container, grant.role, (pooled,)))
    usage: Usage = Counter()
    for family, held in families.items():
        peak = peak_loads(held)[""]
        usage[family, Measure.MEMORY], usage[family, Measure.CORES] = peak.memory_mib, peak.cores
    return usage


def least_usage(request: Request) -> Usage:
    """A percentage counts as 1 MiB, since its size is known only on a device."""

    def as_one_share(ask: Ask) -> Grant:
        cores = min(ask.cores, 1) if ask.relative_cores else ask.cores
        share = Share("", ask.count * (ask.memory_mib or 1), ask.count * cores)
        return Grant(ask.container, ask.role, (share,), ask.family)

    return usage_of(map(as_one_share, request.asks))


def costliest_build(bookings: Iterable[tuple[Node, Booking]]) -> Build | None:
    """The build of the device on which any of these has its largest share."""
    shares = [
        (share.memory_mib, share.cores, grant.role is not Role.INIT, device.model, device.memory_mib)
        for node, booking in bookings
        for grant in booking.grants
        for share in grant.shares
        for device in node.devices
        if device.id == share.device
    ]
    return max(shares)[-2:] if shares else None


def barring(request: Request, *builds: Build) -> Request:
    """The same request, but not for devices on which it came out too large for its quota."""
    asks = (
        replace(ask, selector=replace(ask.selector, barred_builds=ask.selector.barred_builds.union(builds)))
        for ask in request.asks
    )
    return replace(request, asks=tuple(asks))


def narrowed_for(excess: Excess, request: Request, node: Node, booking: Booking) -> Request | None:
    """The request without the devices on which it came out too large. None if it has been kept off those already."""
    costliest = costliest_build([(node, booking)])
    narrower = barring(request, *(excess.builds or ([costliest] if costliest else [])))
    return None if narrower == request else narrower


def _covered(quota: Quota, usages: Iterable[tuple[Account, Usage]]) -> Usage:
    return sum((usage for account, usage in usages if quota.covers(account)), Counter())
