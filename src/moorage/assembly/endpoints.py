"""How an instance's replicas fall on its pods. All of it follows from the spec and a node rank."""

from msgspec import Struct

from moorage.model.instances import Endpoints, Engine, InstanceSpec


class Endpoint(Struct, frozen=True, kw_only=True):
    """One process in one pod."""

    position: int  # Among its pod's endpoints.
    process: int  # Among all of the instance's.
    replica: int  # Its data-parallel rank, or the first of them if it runs several.
    rank_in_replica: int  # Which of that replica's pods it is in.
    port: int
    headless: bool  # It computes for an endpoint that takes requests, and takes none itself.
    devices: tuple[int, ...]  # Positions among its container's devices. Empty with cpuOnly.
    device_ranks: tuple[int, ...]


def pods_per_replica(spec: InstanceSpec) -> int:
    return max(spec.parallel.replica_size // spec.devices_per_pod, 1)


def replicas_per_pod(spec: InstanceSpec) -> int:
    return max(spec.devices_per_pod // spec.parallel.replica_size, 1)


def endpoints_per_pod(spec: InstanceSpec) -> int:
    # torchrun starts a pod's workers itself.
    return 1 if spec.endpoints is Endpoints.SINGLE or spec.engine is Engine.TORCHRUN else replicas_per_pod(spec)


def endpoints_of(spec: InstanceSpec, node_rank: int) -> tuple[Endpoint, ...]:
    count = endpoints_per_pod(spec)
    size = spec.devices_per_pod // count
    rank_in_replica = node_rank % pods_per_replica(spec)
    follows = node_rank if spec.endpoints is Endpoints.SINGLE else rank_in_replica

    def endpoint(position: int) -> Endpoint:
        process = node_rank * count + position
        return Endpoint(
            position=position,
            process=process,
            replica=process * size // spec.parallel.replica_size,
            rank_in_replica=rank_in_replica,
            port=spec.port + position,
            headless=spec.serves and follows > 0,
            devices=() if spec.cpu_only else tuple(range(position * size, (position + 1) * size)),
            device_ranks=tuple(range(process * size, (process + 1) * size)),
        )

    return tuple(map(endpoint, range(count)))
