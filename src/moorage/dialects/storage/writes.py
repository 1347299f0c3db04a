"""The merge patches that set a claim on its way to a volume. The version makes each a compare-and-swap."""

from moorage.dialects.storage.objects import SELECTED_NODE
from moorage.dialects.writes import Body
from moorage.model.storage import Claim, PersistentVolume

# It lets the volume controller free the volume again, if the claim ends up with another.
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


def keep_for(volume: PersistentVolume, claim: Claim) -> Body:
    namespace, _, name = claim.key.partition("/")
    ref = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": claim.uid}
    annotations = {} if volume.claim else {_BOUND_BY_CONTROLLER: "yes"}
    return {"metadata": {"resourceVersion": volume.version, "annotations": annotations}, "spec": {"claimRef": ref}}


def select_node(claim: Claim, node: str) -> Body:
    return {"metadata": {"resourceVersion": claim.version, "annotations": {SELECTED_NODE: node}}}
