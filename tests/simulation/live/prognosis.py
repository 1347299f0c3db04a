"""What must have become of a node once faults have stopped, from the truth about its devices."""

from msgspec.json import decode

from moorage.dialects import health
from tests.simulation.live import STRAY
from tests.simulation.live.hardware import AILMENTS, OFF_THE_BUS, RESET_ATTEMPTS
from tests.simulation.part import Problem
from tests.support.manifests import INVENTORY, shares_of


def devices_of(pod):
    return [share[0] for share in shares_of(pod)["main"]]


def inventory_of(machine):
    return {device["id"]: device for device in decode(machine.annotations.get(INVENTORY, '{"devices":[]}'))["devices"]}


def misjudged(machine, pods):
    """A reset waits for every container that runs on its group, and for nothing else."""
    hardware, listed = machine.hardware, inventory_of(machine)
    in_use = {device for container in machine.containers.values() for device in container.devices}
    for device in hardware.devices:
        if device not in listed:
            yield Problem("device-not-back", f"{device} is not in the inventory")
            continue
        ailments, closed = hardware.ailments(device), listed[device].get("closed")
        if device in hardware.lost or any(one.closes for one in ailments):
            if not closed:
                yield Problem("bad-device-in-service", f"{device} is open, with {list(hardware.faults[device])}")
            elif all(one.curable for one in ailments if one.closes) and _can_reset(hardware, device, in_use):
                yield Problem("device-not-back", f"{device} has not been cured of {list(hardware.faults[device])}")
        elif closed and not _may_stay_closed(hardware, device, closed, in_use):
            yield Problem("device-not-back", f"{device} is sound, but {closed}")
    for pod in _unfinished(pods):
        for device in devices_of(pod):
            if device in hardware.lost or any(one.evicts for one in hardware.ailments(device)):
                yield Problem("pod-on-bad-device", f"{pod['metadata']['name']} still has {device}")


def stuck_pods(machine, pods):
    """One that has never run may wait for a device that is withdrawn, or that a stray has taken."""
    listed, pods = inventory_of(machine), _unfinished(pods)
    contested = {device for pod in pods if STRAY in pod["metadata"]["labels"] for device in devices_of(pod)}
    for pod in pods:
        devices = devices_of(pod)
        waits = pod["status"]["phase"] == "Pending" and any("closed" in listed.get(device, ()) for device in devices)
        if pod["metadata"]["uid"] not in machine.containers and contested.isdisjoint(devices) and not waits:
            yield Problem("container-never-starts", f"{pod['metadata']['name']} has {devices}")


def leaks(machine):
    if files := machine.files_of_tickets():
        yield Problem("leaked-ticket", f"{machine.node} has {len(files)} files of tickets")
    report = decode(machine.annotations.get(health.REPORT, "{}"))
    phases = {told.get("phase") for told in report.get("devices", {}).values()}
    if "resetRequest" in report or phases - {None, "OutOfService", "NeedsPerson"}:
        yield Problem("leaked-reset", f"{machine.node} still tells of a reset: {report.get('devices')}")


def _unfinished(pods):
    return [pod for pod in pods if pod["status"]["phase"] != "Failed"]


def _can_reset(hardware, device, in_use):
    group = hardware.group_of(device)
    barred = any(member in hardware.lost | in_use or OFF_THE_BUS in hardware.faults[member] for member in group)
    return not barred and hardware.resets[device] < RESET_ATTEMPTS


def _may_stay_closed(hardware, device, why, in_use):
    if "withdrawn for a reset" in why:
        return not in_use.isdisjoint(hardware.group_of(device))
    # An agent that did not see a reset succeed cannot know that it cured a one-off fault.
    unproven = any(signal.device == device and AILMENTS[signal.code].resets for signal in hardware.log)
    return unproven and not _can_reset(hardware, device, in_use)
