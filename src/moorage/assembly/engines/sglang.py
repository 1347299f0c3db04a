"""SGLang: flags for `python -m sglang.launch_server --model-path MODEL`.

It has no headless mode. A follower answers health checks although it cannot serve, so it is never probed or routed to.
"""

from collections.abc import Hashable, Mapping
from typing import ClassVar

from moorage.assembly.endpoints import endpoints_per_pod, pods_per_replica
from moorage.assembly.engines.preset import Place, Preset, Variables, any_address, flags, host_and_port
from moorage.model.errors import InvalidInput
from moorage.model.instances import Endpoints, Role

_DERIVED_PORTS = 13  # With DP attention, it takes ports up to this far above the master's.


class Sglang(Preset):
    PORTS: ClassVar[Mapping[str, int]] = {"masterPort": 29500, "bootstrapPort": 8998}
    CHOICES: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **Preset.CHOICES,
        "dpAttention": ("auto", "on"),
        "transferBackend": ("mooncake", "nixl", "ascend"),
        "release": ("1.x", "0.x"),
    }
    PROBE_PATH = "/health"

    def check_layout(self) -> None:
        spec = self.spec
        if not spec.serves:
            raise InvalidInput("spec.role is training, which sglang does not do. Use torchrun, jax or generic.")
        if self._dp_attention and spec.endpoints is Endpoints.PER_REPLICA:
            cause = "spec.parallel.expert" if spec.parallel.expert else "spec.engineOptions.dpAttention"
            raise InvalidInput(f"spec.endpoints is PerReplica, but {cause} makes the replicas one server. Use Single.")
        if self._replicas_in_server > 1 and spec.pods > 1 and not self._dp_attention:
            raise InvalidInput(
                "spec.endpoints is Single, but one sglang server cannot have whole replicas in several pods. "
                "Use PerReplica, or set spec.engineOptions.dpAttention to on."
            )

    def ports(self) -> dict[str, range]:
        each = endpoints_per_pod(self.spec)
        ports = self._span("masterPort", 1 + _DERIVED_PORTS if self._dp_attention else each)
        return ports | self._span("bootstrapPort", each) if self.spec.role is Role.PREFILL else ports

    def bootstrap_port(self) -> int:
        return self.port("bootstrapPort") if self.spec.role is Role.PREFILL else 0

    def sharding(self) -> Hashable:
        return self._dp_attention

    def arguments(self, place: Place) -> list[str]:
        address = flags(host=any_address(place.address), port=place.endpoint.port)
        return self._sizes() + self._meeting(place) + self._role(place) + address

    def environment(self, place: Place) -> Variables:
        return {"SGLANG_HOST_IP": place.address}

    @property
    def _dp_attention(self) -> bool:
        parallel = self.spec.parallel
        return parallel.data > 1 and (parallel.expert or self.choice("dpAttention") == "on")

    @property
    def _replicas_in_server(self) -> int:
        return self.spec.parallel.data if self.spec.endpoints is Endpoints.SINGLE else 1

    def _sizes(self) -> list[str]:
        parallel, replicas = self.spec.parallel, self._replicas_in_server
        # SGLang carves attention's data and context groups out of its tensor size.
        group = parallel.tensor * parallel.context * (replicas if self._dp_attention else 1)
        words = flags(
            tp_size=group,
            pp_size=parallel.pipeline,
            attn_cp_size=parallel.context > 1 and parallel.context,
            ep_size=parallel.expert and group,
        )
        if self._dp_attention and self.choice("release") == "1.x":
            return words + flags(attn_dp_size=replicas)
        return words + flags(dp_size=replicas > 1 and replicas, enable_dp_attention=self._dp_attention)

    def _meeting(self, place: Place) -> list[str]:
        port = self.port("masterPort")
        if self._dp_attention:
            pods, rank, master = self.spec.pods, place.node_rank, place.master
        elif self._replicas_in_server > 1:
            return []  # Each of its replicas needs a port of its own, and it picks them.
        else:
            pods, rank, master = pods_per_replica(self.spec), place.endpoint.rank_in_replica, place.replica_master
            port += place.endpoint.position  # Servers that start together could pick the same free port.
        return flags(nnodes=pods, node_rank=rank, dist_init_addr=host_and_port(master, port))

    def _role(self, place: Place) -> list[str]:
        role = self.spec.role
        if role not in (Role.PREFILL, Role.DECODE):
            return flags(encoder_only=role is Role.ENCODE)
        return flags(
            disaggregation_mode=role.value,
            disaggregation_transfer_backend=self.choice("transferBackend"),
            disaggregation_bootstrap_port=role is Role.PREFILL and self.bootstrap_port() + place.endpoint.position,
        )
