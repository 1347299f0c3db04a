"""The node annotation by which HAMi's and volcano-xpu's device plugins learn which pod they are serving."""

from datetime import datetime

from msgspec import Struct

from moorage.dialects import objects
from moorage.dialects.writes import timestamp

SUFFIX = "/mutex.lock"
_PHASES = ("hami.io/bind-phase", "huawei.com/bind-phase")


class Lock(Struct, frozen=True):
    taken: datetime | None = None  # None if the text is malformed.
    namespace: str = ""  # Empty in the old form, which names no pod.
    pod: str = ""


def locks_on(node: objects.Metadata) -> dict[str, str]:
    return {key: text for key, text in node.annotations.items() if key.endswith(SUFFIX)}


def write_lock(namespace: str, pod: str, now: datetime) -> str:
    return f"{timestamp(now)},{namespace},{pod}"


def read_lock(text: str) -> Lock:
    stamp, *holder = text.split(",")
    try:
        taken = datetime.fromisoformat(stamp)
    except ValueError:
        return Lock()
    if taken.tzinfo is None or len(holder) not in (0, 2):
        return Lock()
    return Lock(taken, *holder)


def is_past_allocation(pod: objects.Pod) -> bool:
    """Whether the plugin is certain to need the lock no more for this pod."""
    return pod.status.phase not in ("", "Pending") or any(pod.metadata.annotations.get(k) == "failed" for k in _PHASES)
