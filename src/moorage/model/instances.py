"""Instances: pods that start, serve and restart as one job."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from moorage.model.errors import InvalidInput
from moorage.model.gangs import MAX_GANG_SIZE

MAX_DEVICES_PER_POD = 1024


class Role(StrEnum):
    PREFILL = "prefill"
    DECODE = "decode"
    ENCODE = "encode"
    UNION = "union"  # Prefill and decode in one.
    TRAINING = "training"


class Engine(StrEnum):
    VLLM = "vllm"
    SGLANG = "sglang"
    TORCHRUN = "torchrun"
    JAX = "jax"
    GENERIC = "generic"  # Gets variables and no flags.


class Endpoints(StrEnum):
    PER_REPLICA = "PerReplica"  # Each data-parallel replica is a process with its own port.
    SINGLE = "Single"  # Each pod runs one process, and only the first pod's takes requests.


class Parallel(Struct, frozen=True, kw_only=True):
    data: int = 1
    tensor: int = 1
    pipeline: int = 1
    context: int = 1
    expert: bool = False  # Experts are spread over the devices that the other sizes give.

    @property
    def replica_size(self) -> int:
        return self.tensor * self.pipeline * self.context

    @property
    def world_size(self) -> int:
        return self.data * self.replica_size


class RestartPolicy(Struct, frozen=True, kw_only=True):
    budget: int = 5  # Restarts in a row, with no stable run between them.
    backoff_seconds: float = 1  # Before the first of them. It doubles each time.
    max_backoff_seconds: float = 120
    stable_seconds: float = 600  # A run this long refills the budget.


class InstanceSpec(Struct, frozen=True, kw_only=True):
    model: str
    revision: str = ""
    role: Role = Role.UNION
    engine: Engine = Engine.GENERIC
    engine_options: Mapping[str, str] = {}  # Each preset has its own.
    dispatch_capabilities: tuple[str, ...] = ()
    pods: int
    parallel: Parallel = Parallel()
    endpoints: Endpoints = Endpoints.PER_REPLICA
    cpu_only: bool = False  # Its pods have no devices, and the sizes count processes.
    port: int = 8000  # Of each pod's first endpoint.
    restart: RestartPolicy = RestartPolicy()
    assembly_seconds: float | None = None  # None takes the assembler's setting.
    startup_seconds: float | None = None
    serving_labels: Mapping[str, str] = {}
    ready_followers: bool = False  # Headless pods are Ready too, for owners whose rollouts wait for every pod.

    @property
    def devices_per_pod(self) -> int:
        return self.parallel.world_size // self.pods

    @property
    def serves(self) -> bool:
        return self.role is not Role.TRAINING


def check_sizes(spec: InstanceSpec) -> None:
    """Each pod must hold whole replicas, or an equal part of one."""
    parallel, pods = spec.parallel, spec.pods
    if not 1 <= pods <= MAX_GANG_SIZE:
        raise InvalidInput(f"spec.pods is {pods:,}. Use 1 to {MAX_GANG_SIZE:,}.")
    for name in ("data", "tensor", "pipeline", "context"):
        if (size := getattr(parallel, name)) < 1:
            raise InvalidInput(f"spec.parallel.{name} is {size:,}. Use 1 or more.")
    world, replica, each = parallel.world_size, parallel.replica_size, spec.devices_per_pod
    if world % pods:
        raise InvalidInput(
            f"spec.pods is {pods:,}, which does not divide the {world:,} devices of spec.parallel "
            f"(data {parallel.data} x tensor {parallel.tensor} x pipeline {parallel.pipeline} "
            f"x context {parallel.context})."
        )
    if each % replica and replica % each:
        raise InvalidInput(
            f"spec.pods is {pods:,}, which gives each pod {each:,} devices, but a replica of spec.parallel has "
            f"{replica:,}. A pod must hold whole replicas, or an equal part of one."
        )
    if each > MAX_DEVICES_PER_POD:
        raise InvalidInput(
            f"spec.pods is {pods:,}, which gives each pod {each:,} devices. The most is {MAX_DEVICES_PER_POD:,}."
        )


class Chip(Struct, frozen=True, gc=False):
    """One of an Ascend pod's devices, as a rank table lists it."""

    device_id: str
    ip: str = ""  # Empty if it has none.
    super_device_id: str = ""  # Empty outside a super pod.


class Member(Struct, frozen=True, kw_only=True, gc=False):
    """What the API server says about one of an instance's pods. None of it is the pod's own word."""

    uid: str
    name: str
    node: str = ""  # Empty until it is bound.
    ip: str = ""
    host_ip: str = ""
    index: int | None = None  # As its owner or an annotation declares it.
    template: str = ""  # Tells apart pod templates that each count from 0.
    replicated_job: str = ""  # In a JobSet.
    domains: tuple[str, ...] = ()  # Its node's place in the topology, widest first.
    vendor: str = ""
    devices: int = 0
    chips: tuple[Chip, ...] = ()  # Empty until its node has listed them.
    chips_expected: bool = True  # Whether nodes list Ascend devices of its kind.
    chips_per_super_pod: int = 0  # The size of a logical super pod, if the pod asks for one.
    host_is_server: bool = False  # A rank table names it by its host's address.
    problem: str = ""  # Why the pod cannot be read. The rest is then what was last read, if anything.


class Phase(StrEnum):
    PENDING = "Pending"  # No pod has checked in.
    ASSEMBLING = "Assembling"  # Also between two generations.
    STARTING = "Starting"
    RUNNING = "Running"  # The only phase in which it is routed to.
    UNREADY = "Unready"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    INVALID = "Invalid"

    @property
    def ended(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED)

    @property
    def started(self) -> bool:
        return self in (Phase.STARTING, Phase.RUNNING, Phase.UNREADY)


class Seat(Struct, frozen=True, gc=False):
    """Who holds one node rank."""

    pod: str
    uid: str
    launcher: str  # One run of `moorage launch` in that pod.


class InstanceStatus(Struct, frozen=True, kw_only=True):
    """What an Instance object records. Times are seconds since 1970."""

    phase: Phase = Phase.PENDING
    since: float = 0  # When it entered that phase, or that generation.
    message: str = ""
    generation: int = 0  # The one that runs, or is being assembled.
    seats: tuple[Seat, ...] = ()  # By node rank. They outlast their generation, so that survivors keep their ranks.
    restarts: int = 0
    streak: int = 0  # Restarts since the last stable run.
    not_before: float = 0  # The end of the back-off.
    last_failure: str = ""
    ended_for: tuple[str, ...] = ()  # The uids of the pods that it had when it succeeded or failed.
    spec_generation: int = 0  # The object's metadata.generation at that time.
