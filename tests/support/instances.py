"""Builders of Instances and their pods, as the API server holds them."""

import msgspec

from moorage.dialects.instances import keys
from moorage.dialects.instances.objects import KIND, Instance
from moorage.dialects.objects import API_VERSION
from tests.support import manifests


def instance(name="job", **spec):
    """Unless told otherwise, a replica of one device in each of two pods."""
    pods = spec.setdefault("pods", 2)
    defaults = {"model": "tiny", "parallel": {"data": pods}}
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": defaults | spec}


def member(index, of="job", *, name=None, gpus=1, ip=None, labels=None, annotations=None, **spec):
    """A running pod of an Indexed Job. Its address is from a range for documentation, and nothing calls it."""
    labels = {keys.INSTANCE: of, "batch.kubernetes.io/job-completion-index": str(index)} | (labels or {})
    status = {"phase": "Running", "podIP": ip or f"2001:db8::{index + 1:x}"}
    spec = {"nodeName": f"n{index}", "serviceAccountName": "default"} | spec
    return manifests.pod(name or f"{of}-{index}", gpus, labels=labels, annotations=annotations, status=status, **spec)


def ascend_member(index, of="job"):
    """With two chips, which its node has listed."""
    chips = [{"device_id": str(chip), "device_ip": f"192.0.2.{2 * index + chip + 1}"} for chip in range(2)]
    listing = msgspec.json.encode({"pod_name": f"{of}-{index}", "devices": chips}).decode()
    return member(
        index,
        of,
        annotations={"ascend.kubectl.kubernetes.io/ascend-910-configuration": listing},
        containers=[manifests.container(limits={"huawei.com/Ascend910": 2})],
    )


def as_instance(manifest):
    return msgspec.json.decode(msgspec.json.encode(manifest), type=Instance)
