"""torchrun, which reads each of its flags from a PET_ variable too. So the command may be anything that calls it."""

from moorage.assembly.endpoints import replicas_per_pod
from moorage.assembly.engines.preset import Place, Preset, Variables
from moorage.model.errors import InvalidInput
from moorage.model.instances import Endpoints


class Torchrun(Preset):
    def check_layout(self) -> None:
        spec = self.spec
        if spec.serves and spec.endpoints is Endpoints.PER_REPLICA and replicas_per_pod(spec) > 1:
            raise InvalidInput(
                f"spec.endpoints is PerReplica, but one torchrun starts all {replicas_per_pod(spec):,} replicas "
                "of a pod. Use Single, or set spec.role to training."
            )

    def environment(self, place: Place) -> Variables:
        return {
            "PET_NNODES": self.spec.pods,
            "PET_NPROC_PER_NODE": self.spec.devices_per_pod,
            "PET_NODE_RANK": place.node_rank,
            "PET_MASTER_ADDR": place.master,
            "PET_MASTER_PORT": self.port("masterPort"),
            "PET_RDZV_BACKEND": "static",  # The elastic backends pick ranks of their own.
            "PET_MAX_RESTARTS": 0,  # The whole instance restarts, never one pod.
        }
