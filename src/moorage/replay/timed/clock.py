"""The time of a simulation."""

from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from functools import lru_cache


class SimulatedClock:
    """Moves only when its owner sets `seconds`, so nothing can wait on it."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds  # Since 1970.

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.seconds, UTC)

    def monotonic(self) -> float:
        return self.seconds

    async def sleep(self, seconds: float) -> None:
        raise RuntimeError("decisions must not wait")

    def timeout(self, seconds: float | None) -> AbstractAsyncContextManager[object]:
        raise RuntimeError("decisions must not wait")


@lru_cache(maxsize=1)
def timestamp(seconds: int) -> str:
    """As the API server writes it."""
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
