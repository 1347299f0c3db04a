"""HCCL's rank table, versions 1.0 and 1.2, in which every scalar is a string."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

from moorage.assembly.assignments import Assembly
from moorage.assembly.chips import needs_rank_table
from moorage.model.errors import InvalidInput
from moorage.model.instances import InstanceSpec, Member

_NO_ADDRESS = ("", "-1")
_WAY_OUT = "or set spec.engineOptions.rankTable to none if the engine needs no rank table"


def awaited(spec: InstanceSpec, members: Collection[Member]) -> str:
    """Why the table that these members need cannot be built yet, or an empty string."""
    if not needs_rank_table(spec, members):
        return ""
    members = sorted(members, key=lambda member: member.name)
    for member in members:
        if len(member.chips) != spec.devices_per_pod:
            return (
                f"the node of pod {member.name} has listed {len(member.chips):,} of its {spec.devices_per_pod:,} "
                f"chips. Check that node's device plugin, {_WAY_OUT}"
            )
        if member.chips_per_super_pod != members[0].chips_per_super_pod:
            return f"the pods {members[0].name} and {member.name} differ in sp-block. Give all the same"
        if member.host_is_server and not member.host_ip:
            return f"pod {member.name} has no host address yet"
    if _in_super_pods(members) and _pods_per_super_pod(spec, members[0]) >= spec.pods:
        return ""  # Inside one super pod, chips do not use their network ports.
    for member in members:
        for chip in member.chips:
            if chip.ip in _NO_ADDRESS:
                return f"chip {chip.device_id} of pod {member.name} has no address. Set one with hccn_tool, {_WAY_OUT}"
    return ""


def rank_table(assembly: Assembly) -> dict[str, Any]:
    members = [assignment.member for assignment in assembly.assignments]
    if reason := awaited(assembly.spec, members):
        raise InvalidInput(f"There is no rank table, because {reason}.")
    in_super_pods = _in_super_pods(members)
    ranks = itertools.count()
    table: dict[str, Any] = {
        "status": "completed",
        "version": "1.2" if in_super_pods else "1.0",
        "server_count": str(len(members)),
        "server_list": [_server(member, ranks, in_super_pods) for member in members],
    }
    if in_super_pods:
        size = _pods_per_super_pod(assembly.spec, members[0])
        table["super_pod_list"] = [
            {
                "super_pod_id": str(first // size),
                "server_list": [{"server_id": _server_id(member)} for member in members[first : first + size]],
            }
            for first in range(0, len(members), size)
        ]
    return table


def _server(member: Member, ranks: Iterator[int], in_super_pods: bool) -> dict[str, Any]:
    devices = [
        {
            "device_id": chip.device_id,
            **({} if chip.ip in _NO_ADDRESS else {"device_ip": chip.ip}),
            **({"super_device_id": chip.super_device_id} if in_super_pods else {}),
            "rank_id": str(next(ranks)),
        }
        for chip in member.chips
    ]
    return {"server_id": _server_id(member), "host_ip": member.host_ip, "container_ip": member.ip, "device": devices}


def _server_id(member: Member) -> str:
    return member.host_ip if member.host_is_server else member.uid


def _in_super_pods(members: Collection[Member]) -> bool:
    return all(chip.super_device_id for member in members for chip in member.chips)


def _pods_per_super_pod(spec: InstanceSpec, member: Member) -> int:
    return member.chips_per_super_pod // spec.devices_per_pod or spec.pods
