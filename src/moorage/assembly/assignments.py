"""What each member of one generation of an instance has to do."""

from collections.abc import Sequence

from msgspec import Struct

from moorage.assembly.chips import needs_rank_table
from moorage.assembly.endpoints import Endpoint, endpoints_of
from moorage.assembly.engines import preset_of
from moorage.model.errors import InvalidInput
from moorage.model.instances import InstanceSpec, Member


class Assignment(Struct, frozen=True, kw_only=True):
    member: Member
    node_rank: int
    endpoints: tuple[Endpoint, ...]
    serving_ports: tuple[int, ...]  # Empty if it takes no requests.
    bootstrap_port: int  # Where decode workers reach its first endpoint, or 0.


class Assembly(Struct, frozen=True, kw_only=True):
    spec: InstanceSpec
    instance: str
    run: str
    generation: int
    assignments: tuple[Assignment, ...]  # By node rank.
    needs_rank_table: bool


def assemble(spec: InstanceSpec, ranked: Sequence[Member], *, instance: str, run: str, generation: int) -> Assembly:
    """The spec must have passed `check_spec`, and no member may be a `misfit`."""
    if len(ranked) != spec.pods:
        raise InvalidInput(f"spec.pods is {spec.pods:,}, but {len(ranked):,} pods are ranked. They must be equal.")
    bootstrap_port = preset_of(spec).bootstrap_port()

    def assign(node_rank: int, member: Member) -> Assignment:
        endpoints = endpoints_of(spec, node_rank)
        serving = tuple(endpoint.port for endpoint in endpoints if spec.serves and not endpoint.headless)
        return Assignment(
            member=member,
            node_rank=node_rank,
            endpoints=endpoints,
            serving_ports=serving,
            bootstrap_port=bootstrap_port if serving else 0,
        )

    return Assembly(
        spec=spec,
        instance=instance,
        run=run,
        generation=generation,
        assignments=tuple(assign(node_rank, member) for node_rank, member in enumerate(ranked)),
        needs_rank_table=needs_rank_table(spec, ranked),
    )
