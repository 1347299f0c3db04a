"""What a seed would choose about its run, fixed instead. That aims a run at one kind of bug."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Traits:
    """None leaves the choice to the seed."""

    faults: tuple[str, ...] | None = None  # Only these kinds of weather, each at its highest rate.
    longest_gap_seconds: float | None = None  # Between the storm's actions.
    often: tuple[str, ...] = ()  # The names of actions that the storm favours.

    arrivals: tuple[str, ...] | None = None  # Of "pods", "gangs" and "groups". With none, the teams have no work.
    priorities: tuple[int, ...] | None = None
    in_one_rack: bool | None = None
    share_with_init: float | None = None  # Of single pods.
    racks: tuple[int, ...] | None = None  # How many nodes each has.
    cpus: int | None = None  # Of each node.
    kubelet_seconds: float | None = None  # The longest that a pod takes to start or stop.
    node_locks: bool | None = None
    quotas: bool | None = None
    queues: bool | None = None
    moves: bool | None = None

    agents: bool | None = None
    ailments: tuple[str, ...] | None = None
    starts_cut_off: bool | None = None  # An agent is partitioned before its first inventory.
    instances: bool | None = None
