"""What a launcher and the assembler say to each other. These types are also the JSON on the wire."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

PROTOCOL_VERSION = 1


class _Message(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Activity(StrEnum):
    IDLE = "idle"  # No engine process is left, and it could start.
    STARTING = "starting"
    READY = "ready"
    UNREADY = "unready"  # It was ready, and now fails its probes.
    FAILED = "failed"
    SUCCEEDED = "succeeded"  # Every process ended with status 0.
    STOPPING = "stopping"  # As it was told to.
    LEAVING = "leaving"  # The launcher itself was told to end.


class Report(_Message, frozen=True, kw_only=True):
    """A launcher's whole state, so that a new assembler needs no history."""

    version: int = PROTOCOL_VERSION
    launcher: str  # Random, and new for each launcher process.
    sequence: int  # Rises with each request, so that a late one is known.
    activity: Activity
    run: str = ""  # The latest that it was told to start.
    detail: str = ""  # For people: "process 0 exited with status 3".
    claims_master: bool = False
    known: str = ""  # The tag of the order that it has. The answer is held back while that still stands.


class Process(_Message, frozen=True, kw_only=True):
    """One run of the user's command."""

    arguments: tuple[str, ...] = ()  # Added to the end of the command.
    environment: Mapping[str, str] = {}
    # Variables that pick devices, with positions among the container's own. If the container has
    # the variable already, the positions index its entries.
    device_variables: Mapping[str, tuple[int, ...]] = {}
    probe_port: int = 0  # On the pod's address. 0: ready once it runs.
    probe_path: str = ""  # Empty: ready once the port takes a connection.


class Start(_Message, frozen=True, kw_only=True):
    run: str  # Names one generation of one instance. A launcher starts each run at most once.
    generation: int
    node_rank: int
    address: str  # The pod's own.
    processes: tuple[Process, ...]
    rank_table: bool = False  # Fetch it, and write it, before starting.


class Action(StrEnum):
    WAIT = "wait"  # Stop whatever runs, and report `idle` once it has ended.
    RUN = "run"
    EXIT = "exit"


class Order(_Message, frozen=True, kw_only=True):
    version: int = PROTOCOL_VERSION
    action: Action
    tag: str
    message: str = ""
    start: Start | None = None  # With `run`, unless the report shows that run already.
    success: bool = False  # With `exit`.
    hold_seconds: float = 0  # The longest that the next answer will be held back.
