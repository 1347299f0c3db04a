"""Whether a withdrawn reset group has been left alone for long enough."""

from collections.abc import Container

_FRESH = 10.0  # An older checkup does not vouch for the present.
_BLIND_SECONDS = 300.0  # How long a group with no pods waits for a process list that cannot be read.


class Idleness:
    """Begins with the withdrawal, so that only later checkups count. Never stored: a restart breaks idleness."""

    def __init__(self, devices: tuple[str, ...]) -> None:
        self.has_pods = False
        self.since: float | None = None
        self._devices = devices
        self._empty_at: dict[str, float] = {}
        self._unread_since: dict[str, float] = {}

    def see_processes(self, device: str, processes: tuple[int, ...] | None, now: float) -> None:
        if processes is None and not self.has_pods:
            self._unread_since.setdefault(device, now)
        else:
            self._unread_since.pop(device, None)
        if processes == ():
            self._empty_at[device] = now
        else:
            self._empty_at.pop(device, None)
            self.since = None

    def see_pods(self, busy: Container[str], now: float) -> None:
        self.has_pods = any(device in busy for device in self._devices)
        if self.has_pods:
            self._empty_at.clear()
            self._unread_since.clear()
            self.since = None
        elif self.since is None and self._is_empty(now):
            self.since = now

    def has_lasted(self, seconds: float, now: float) -> bool:
        return self.since is not None and self.since + seconds <= now and self._is_empty(now)

    def is_blind_to(self, device: str, now: float) -> bool:
        return self._unread_since.get(device, now) + _BLIND_SECONDS <= now

    def _is_empty(self, now: float) -> bool:
        return all(device in self._empty_at and now - self._empty_at[device] <= _FRESH for device in self._devices)
