"""A simulated Ascend server with the real engine in front of it."""

import msgspec

from moorage.agent.ascend import AscendPlatform, AscendSettings
from moorage.agent.platform import Held, Host, Sharing, Tenant, instance_id
from moorage.dialects import native
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.nodes import read_node
from moorage.dialects.pods import read_booking, read_request
from moorage.drivers.fleets.ascend import MACHINES
from moorage.drivers.protocol import Instance
from moorage.model.partitions import Partition
from moorage.model.requests import Policy
from moorage.placement.engine import Engine
from tests.support.manifests import as_node, as_pod, container, pod

TENANT = Tenant(namespace="default", pod="p", uid="uid-1", container="main", host_ip="198.51.100.1")
SOFT = {"huawei.com/vnpu-mode": "hami-core"}


def survey_of(machine, **changes):
    return msgspec.structs.replace(MACHINES[machine]("npu-7", 9), **changes)


def vnpu(device, template, handle):
    return Instance(device=device, partition=Partition(template), handle=str(handle), memory_mib=6144)


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def asking(amounts, name="p", **fields):
    limits = {key if "/" in key else f"huawei.com/{key}": amount for key, amount in amounts.items()}
    return pod(name, containers=[container(limits=limits)], **fields)


class Server:
    def __init__(self, root, machine, settings=None, *, cdi=True, offer=None, catalog=DEFAULT_CATALOG):
        self.survey = survey = survey_of(machine) if isinstance(machine, str) else machine
        self.dev, self.driver, self.catalog = root / "dev", root / "driver", catalog
        self.offer = offer or Sharing()
        for name in ("davinci_manager", "hisi_hdc", *(f"davinci{number}" for number in range(16))):
            touch(self.dev / name)
        (self.driver / "lib64").mkdir(parents=True, exist_ok=True)
        usual = {"driverDirectory": str(self.driver), "mounts": [], "runtime": False}
        typed = msgspec.convert(usual | (settings or {}), AscendSettings)
        self.platform = AscendPlatform(typed, Host(dev=self.dev, state=root / "state", cdi=cdi))
        self.listed = {
            listing.record.id: (listing, found)
            for found in survey.devices
            for listing in self.platform.listings(
                survey, found, self.offer, [each for each in survey.instances if each.device == found.id]
            )
        }
        self.engine = Engine(Policy.BINPACK)
        self.engine.ledger.set_node(read_node(as_node(self._node()), catalog=catalog))
        self._pods = 0

    @property
    def allocatable(self):
        slots = {}
        for listing, _ in self.listed.values():
            for resource in listing.resources:
                slots[resource] = slots.get(resource, 0) + listing.record.slots
        return slots

    def _node(self):
        listings = [listing for listing, _ in self.listed.values()]
        inventory = native.write_inventory(
            (
                msgspec.structs.replace(each.record, partitioning=each.record.id if each.partitioning else "")
                for each in listings
            ),
            counts={"ascend": self.survey.counts} if self.survey.counts else None,
            partitionings={each.record.id: each.partitioning for each in listings if each.partitioning},
        )
        return {
            "metadata": {"name": "npu-7", "annotations": {native.INVENTORY: inventory}},
            "status": {"allocatable": {name: str(n) for name, n in (self.allocatable | {"pods": 500}).items()}},
        }

    def place(self, amounts, annotations=None):
        """What the pod's container holds, as read back from its annotation. None if it does not fit."""
        request = read_request(as_pod(asking(amounts, annotations=annotations)), self.catalog)
        self.engine.observe(request)
        if not (booking := self.engine.choose(request)):
            return None
        self._pods += 1
        bound = asking(amounts, annotations={native.GRANT: native.write_grant(booking.grants)}, nodeName="npu-7")
        adopted = read_booking(as_pod(bound), self.catalog)
        assert (adopted.grants, adopted.doubt) == (booking.grants, "")
        self.engine.book(f"p{self._pods}", adopted)
        return [self._held(share) for grant in adopted.grants for share in grant.shares]

    def _held(self, share):
        listing, found = self.listed[share.device]
        instance = next((each for each in self.survey.instances if instance_id(each) == share.device), None)
        if share.partition:
            instance = Instance(device=found.id, partition=share.partition, handle=str(99 + self._pods), group=1)
        if instance:
            touch(self.dev / f"vdavinci{instance.handle}")
        return Held(share=share, listing=listing, found=found, sharing=self.offer, instance=instance)

    def outfit(self, held, **tenant):
        return self.platform.outfit(self.survey, msgspec.structs.replace(TENANT, **tenant), held)

    def nodes(self, held):
        """The name on the host, by the path in the container."""
        return {node.path: node.host_path.removeprefix(f"{self.dev}/") for node in self.outfit(held).nodes}

    def pod_annotations(self, held):
        return self.platform.pod_annotations(self.survey, TENANT, held)


def chips(held):
    return sorted(each.found.index for each in held)
