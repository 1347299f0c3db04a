"""vLLM: flags for `vllm serve MODEL`."""

import json
from collections.abc import Mapping
from typing import ClassVar

from moorage.assembly.endpoints import endpoints_per_pod, pods_per_replica, replicas_per_pod
from moorage.assembly.engines.preset import Place, Preset, Variables, any_address, flags
from moorage.model.errors import InvalidInput
from moorage.model.instances import Endpoints, Role

_KV_ROLES = {Role.PREFILL: "kv_producer", Role.DECODE: "kv_consumer"}


class Vllm(Preset):
    PORTS: ClassVar[Mapping[str, int]] = {"masterPort": 29501, "rpcPort": 29550, "sideChannelPort": 5600}
    CHOICES: ClassVar[Mapping[str, tuple[str, ...]]] = {**Preset.CHOICES, "kvConnector": ("nixl", "none")}
    PROBE_PATH = "/health"

    def check_layout(self) -> None:
        spec = self.spec
        if not spec.serves:
            raise InvalidInput("spec.role is training, which vllm does not do. Use torchrun, jax or generic.")
        # Each dense replica would form a group of its own, but all at the one master address.
        if self._coupled and not spec.parallel.expert and pods_per_replica(spec) > 1:
            raise InvalidInput(
                "spec.endpoints is Single, but vllm cannot put several replicas that each span pods behind one port, "
                "unless they share experts. Use PerReplica, or set spec.parallel.expert."
            )

    def ports(self) -> dict[str, range]:
        ports = self._span("masterPort", 1)
        if self._coupled:
            ports |= self._span("rpcPort", 1)
        if self._uses_nixl:
            count = self.spec.parallel.data if self._coupled else endpoints_per_pod(self.spec)
            ports |= self._span("sideChannelPort", count)
        return ports

    def arguments(self, place: Place) -> list[str]:
        parallel, endpoint = self.spec.parallel, place.endpoint
        words = flags(
            tensor_parallel_size=parallel.tensor,
            pipeline_parallel_size=parallel.pipeline,
            prefill_context_parallel_size=parallel.context > 1 and parallel.context,
            enable_expert_parallel=parallel.expert,
            mm_encoder_only=self.spec.role is Role.ENCODE,
        )
        words += self._across_pods(place) + self._across_replicas(place)
        if self._uses_nixl:
            transfer = {"kv_connector": "NixlConnector", "kv_role": _KV_ROLES[self.spec.role]}
            words += flags(kv_transfer_config=json.dumps(transfer, separators=(",", ":")))
        if endpoint.headless:
            return words + flags(headless=True)
        return words + flags(host=any_address(place.address), port=endpoint.port)

    def environment(self, place: Place) -> Variables:
        variables: Variables = {"VLLM_HOST_IP": place.address}
        if self._uses_nixl:
            # vLLM adds its data-parallel rank to the port, but a replica that runs alone has none.
            offset = 0 if self._coupled else place.endpoint.position
            variables["VLLM_NIXL_SIDE_CHANNEL_HOST"] = place.address
            variables["VLLM_NIXL_SIDE_CHANNEL_PORT"] = self.port("sideChannelPort") + offset
        return variables

    @property
    def _coupled(self) -> bool:
        """Whether vLLM knows of the other replicas: they share experts, or one front door."""
        spec = self.spec
        return spec.parallel.data > 1 and (spec.parallel.expert or spec.endpoints is Endpoints.SINGLE)

    @property
    def _uses_nixl(self) -> bool:
        return self.spec.role in _KV_ROLES and self.choice("kvConnector") == "nixl"

    def _across_pods(self, place: Place) -> list[str]:
        if (pods := pods_per_replica(self.spec)) == 1:
            return []
        port = self.port("masterPort")
        if self._coupled:  # Then vLLM counts the pods of all replicas, and works out the replica from the rank.
            return flags(nnodes=self.spec.pods, node_rank=place.node_rank, master_addr=place.master, master_port=port)
        rank = place.endpoint.rank_in_replica
        return flags(nnodes=pods, node_rank=rank, master_addr=place.replica_master, master_port=port)

    def _across_replicas(self, place: Place) -> list[str]:
        if not self._coupled:
            return []
        spec, replica = self.spec, place.endpoint.replica
        words = flags(
            data_parallel_size=spec.parallel.data,
            data_parallel_address=place.master,
            data_parallel_rpc_port=self.port("rpcPort"),
        )
        if spec.endpoints is Endpoints.PER_REPLICA:
            return words + flags(data_parallel_rank=replica)
        return words + flags(
            data_parallel_size_local=replicas_per_pod(spec),
            # On a pod that is not headless, a start rank would ask for a front door in every pod.
            data_parallel_start_rank=place.endpoint.headless and pods_per_replica(spec) == 1 and replica,
        )
