"""Plays the scheduler's part, by writing statuses."""

from moorage.dialects.gang_objects import status_body
from moorage.kube.resources import GANGS
from moorage.model.gangs import GangStatus
from moorage.sdk import session
from tests.support.sandbox import wait_until


class PlayedScheduler:
    def __init__(self, live):
        self.live = live

    def stored(self, group):
        path = GANGS.path(group.namespace, group.labels["moorage.dev/gang"])
        return wait_until(lambda: self.live.call("GET", path))

    def say(self, group, state, **fields):
        metadata = self.stored(group)["metadata"]
        status = GangStatus(state=state, **fields)
        body = status_body(metadata["name"], metadata["uid"], metadata["resourceVersion"], status)
        self.live.call("PUT", GANGS.path(group.namespace, metadata["name"], "status"), body)


def end_session():
    """As at exit. Otherwise this process would go on renewing Leases and watching, after its test or its server."""
    here = session.current()
    here.background.run(here.release())
