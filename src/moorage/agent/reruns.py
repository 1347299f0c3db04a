"""Init containers that must run again, though their pod's status still says that they succeeded.

The kubelet runs them all again in each new sandbox, and reports the old result until the new run has begun.
"""

import logging
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.agent import vetting
from moorage.agent.state import StateFile
from moorage.dialects import objects

log = logging.getLogger(__name__)

_HAS_SANDBOX = "PodReadyToStartContainers"

_Run = tuple[str, str, str]  # A pod's uid, a container's name, and when it finished.


class _Record(Struct, frozen=True):
    boot: str
    stale: frozenset[_Run] = frozenset()


class Reruns:
    def __init__(self, file: Path, boot: str) -> None:
        self._file = StateFile(file, _Record)
        self._record = self._file.load() or _Record(boot)
        self._boot = boot

    def note(self, pod: objects.Pod) -> None:
        """For every version of a pod, since it is without a sandbox only briefly."""
        if (sandbox := pod.condition(_HAS_SANDBOX)) and sandbox.status == "False":
            self._record = replace(self._record, stale=self._record.stale.union(_successes(pod)))

    def note_all(self, pods: Collection[objects.Pod]) -> None:
        """For all of the node's pods, before any container starts: until then each success is an earlier boot's."""
        if self._record.boot != self._boot:
            self._record = _Record(self._boot, frozenset(run for pod in pods for run in _successes(pod)))
        for pod in pods:
            self.note(pod)
        try:
            self._file.save(self._record)
        except OSError as error:  # It matters only to the next agent, so it must not stop a container.
            log.warning("cannot record which init containers must run again: %s", error)

    def keep(self, is_live: Callable[[str], bool]) -> None:
        self._record = replace(self._record, stale=frozenset(run for run in self._record.stale if is_live(run[0])))

    def corrected(self, pod: objects.Pod) -> objects.Pod:
        """The pod without the results that no longer count."""
        if not (due := {run[1] for run in _successes(pod) if run in self._record.stale}):
            return pod
        statuses = tuple(status for status in pod.status.init_container_statuses if status.name not in due)
        return replace(pod, status=replace(pod.status, init_container_statuses=statuses))


def _successes(pod: objects.Pod) -> Iterable[_Run]:
    for status in pod.status.init_container_statuses:
        if status.state and status.state.terminated and vetting.has_succeeded(pod, status.name):
            yield pod.metadata.uid, status.name, status.state.terminated.finished_at or ""
