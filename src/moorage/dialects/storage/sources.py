"""Where a volume's data is, as pods and persistent volumes both say it."""

from collections.abc import Iterator

import msgspec
from msgspec import field

from moorage.dialects import objects
from moorage.inputs.json_text import MALFORMED
from moorage.model.storage import ClaimMount, DiskMount, Mounts
from moorage.model.volumes import Volume

_EBS, _GCE, _AZURE = "ebs.csi.aws.com", "pd.csi.storage.gke.io", "disk.csi.azure.com"
_CINDER, _PORTWORX = "cinder.csi.openstack.org", "pxd.portworx.com"
# The CSI drivers that have taken over from Kubernetes' own provisioners.
SUCCESSORS = {
    "kubernetes.io/aws-ebs": _EBS,
    "kubernetes.io/gce-pd": _GCE,
    "kubernetes.io/azure-disk": _AZURE,
    "kubernetes.io/cinder": _CINDER,
    "kubernetes.io/portworx-volume": _PORTWORX,
}
# Sources that tie a pod to some nodes, clash with other pods' mounts, or count against an attach limit.
_PLACED = frozenset(
    {"persistentVolumeClaim", "ephemeral", "awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk"}
    | {"iscsi", "portworxVolume", "rbd"}
)


class _Source(objects.Wire):
    """The fields of all kinds of source together."""

    claim_name: str = ""
    volume_id: str = field(default="", name="volumeID")
    disk_uri: str = field(default="", name="diskURI")
    pd_name: str = ""
    iqn: str = ""
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class Disks(objects.Wire):
    aws_elastic_block_store: _Source | None = None
    azure_disk: _Source | None = None
    cinder: _Source | None = None
    gce_persistent_disk: _Source | None = None
    portworx_volume: _Source | None = None

    def attachment(self) -> Volume | None:
        if disk := self.aws_elastic_block_store:
            return attachment_of(_EBS, disk.volume_id.rpartition("/")[2])  # It may be aws://zone/id.
        if disk := self.azure_disk:
            return attachment_of(_AZURE, disk.disk_uri)
        if disk := self.cinder:
            return attachment_of(_CINDER, disk.volume_id)
        if disk := self.gce_persistent_disk:
            return attachment_of(_GCE, disk.pd_name)
        if disk := self.portworx_volume:
            return attachment_of(_PORTWORX, disk.volume_id)
        return None


class _PodVolume(Disks):
    name: str = ""
    persistent_volume_claim: _Source | None = None
    ephemeral: _Source | None = None
    iscsi: _Source | None = None
    rbd: _Source | None = None

    def disks(self) -> Iterator[DiskMount]:
        if disk := self.aws_elastic_block_store:
            yield DiskMount(f"EBS volume {disk.volume_id}", sharing=False)
        if disk := self.gce_persistent_disk:
            yield DiskMount(f"GCE disk {disk.pd_name}", disk.read_only)
        if disk := self.iscsi:
            yield DiskMount(f"iSCSI target {disk.iqn}", disk.read_only)
        if disk := self.rbd:
            for monitor in disk.monitors:
                yield DiskMount(f"RBD image {disk.pool}/{disk.image} at {monitor}", disk.read_only)


def attachment_of(driver: str, handle: str) -> Volume:
    return Volume(f"{driver}:{handle}", driver)


def read_mounts(pod: objects.Pod) -> Mounts | None:
    """None for most pods, at the cost of a look at each volume's keys."""
    placed = [volume for volume in pod.spec.volumes if not _PLACED.isdisjoint(volume)]
    if not placed:
        return None
    claims: dict[str, ClaimMount] = {}
    volumes, problem, namespace = [], "", pod.metadata.namespace
    for raw in placed:
        try:
            volumes.append(msgspec.json.decode(msgspec.json.encode(raw), type=_PodVolume))
        except MALFORMED as error:
            problem = f"spec.volumes cannot be read: {error}"
    for volume in volumes:
        if volume.ephemeral:
            key = f"{namespace}/{pod.metadata.name}-{volume.name}"
            claims[key] = ClaimMount(key, ephemeral=True)
        elif volume.persistent_volume_claim:
            key = f"{namespace}/{volume.persistent_volume_claim.claim_name}"
            claims.setdefault(key, ClaimMount(key))
    return Mounts(
        claims=tuple(claims.values()),
        disks=tuple(disk for volume in volumes for disk in volume.disks()),
        attachments=tuple(filter(None, (volume.attachment() for volume in volumes))),
        problem=problem,
    )
