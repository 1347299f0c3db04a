"""Tells the keeper what the Gang objects say, and remembers what is stored in each. It does no I/O."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from moorage.dialects.catalog import Catalog
from moorage.dialects.gang_objects import GangObject, read_group, read_status
from moorage.gangs.gang import Gang, Key, Verdict
from moorage.gangs.keeper import Keeper
from moorage.kube.listing import number_of
from moorage.kube.resources import Ref
from moorage.model.errors import InvalidInput
from moorage.model.gangs import GangStatus, Obstacle

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Record:
    uid: str
    version: str
    status: GangStatus | None = None
    spec_digest: int = 0
    shown: GangObject | None = None  # By the watch, ahead of `version`.

    def is_behind(self, obj: GangObject) -> bool:
        return number_of(obj.metadata.resource_version) > number_of(self.version)

    def catch_up(self) -> None:
        """Learn of a write that no answer told of, such as one that landed after its sender had given up."""
        shown, self.shown = self.shown, None
        if shown and self.is_behind(shown):
            self.version, self.status = shown.metadata.resource_version, None
            with contextlib.suppress(InvalidInput):
                self.status = read_status(shown)


class Records:
    def __init__(self, keeper: Keeper, arrivals: Iterator[int], catalog: Catalog) -> None:
        self.stored: dict[Key, Record] = {}
        self._keeper = keeper
        self._arrivals = arrivals
        self._catalog = catalog

    def apply(self, obj: GangObject) -> None:
        """The leader's memory is the truth, so a status is adopted only from an object that is new to it."""
        metadata = obj.metadata
        key = (metadata.namespace, metadata.name)
        if metadata.deletion_timestamp and not obj.spec.declared_by:
            self.remove(Ref(*key, metadata.uid))
            return
        record = self.stored.get(key)
        if record is None or record.uid != metadata.uid:
            record = self.stored[key] = Record(metadata.uid, metadata.resource_version)
            self._adopt(self._keeper.gang(key), obj, record)
        elif record.is_behind(obj) and (gang := self._keeper.gangs.get(key)):
            record.shown = obj
            self._keeper.effects.changed(gang)
        if not obj.spec.declared_by and record.spec_digest != (digest := hash(msgspec.json.encode(_spec_of(obj)))):
            record.spec_digest = digest
            gang = self._keeper.gang(key)
            try:
                gang.spec = read_group(obj, self._catalog)
            except InvalidInput as error:
                gang.spec, gang.verdict = None, Verdict(Obstacle.INVALID, f"cannot be placed: {error}")
            self._keeper.touch(gang)

    def remove(self, ref: Ref) -> None:
        key = (ref.namespace, ref.name)
        if key not in self.stored or self.stored[key].uid != ref.uid:
            return
        del self.stored[key]
        if gang := self._keeper.gangs.get(key):
            if gang.group_uid:
                self._keeper.reset(gang)
                gang.group_uid, gang.spec = "", None
            self._keeper.touch(gang)

    def unreadable(self, ref: Ref, _raw: bytes, error: str) -> None:
        log.warning("the Gang %s cannot be read, so any change to it is ignored: %s", ref, error)

    def _adopt(self, gang: Gang, obj: GangObject, record: Record) -> None:
        if not obj.spec.declared_by:
            self._keeper.reset(gang)
            gang.group_uid = obj.metadata.uid
            gang.order = (0, obj.metadata.creation_timestamp or "", next(self._arrivals))
        try:
            record.status = read_status(obj)
        except InvalidInput as error:
            log.warning("%s is planned afresh, because its saved plan cannot be read: %s", gang.title, error)
        if record.status and not gang.seats:
            self._keeper.restore(gang, record.status)
        self._keeper.touch(gang)


def _spec_of(obj: GangObject) -> list[object]:
    spec = obj.spec
    return [spec.lease, *map(bytes, (spec.bundles, spec.topology, spec.tolerations, spec.repair_seconds))]
