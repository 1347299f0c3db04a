"""The compiled scorer: what placing one request would cost on each node.

It never rules out a node that the request fits. It may pass one that it does not fit, because the last word belongs
to `fit`, which knows about ports, ids and where partitions lie, and can search over several containers.
docs/packing.md explains the prices.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.placement.compiled import compiled, inlined
from moorage.placement.table import CPU_COLUMN, GRID, LOG_SIZE, MEMORY_COLUMN, Arrays, Records

PRICED, BINPACK, SPREAD = range(3)
TWIN_SLOTS = 2**12
NO_FIT = math.inf
LONG_SHOT = 1e6  # Each container fits, but taking them in turn ran out of room. Tried last.

# How much of a node's room is at risk when its CPU or memory runs short, and how fast that risk fades.
_CPU_RISK, _MEMORY_RISK, _RISK_DECAY, _RISK_POWER = 0.5, 0.35, 3.0, 0.7
# Among equals, a pod with no device takes the node with the least CPU left.
_CPU_TIE_BREAK = 0.002 / 128_000
_HOST_TIE_BREAK = 0.001

ASK = np.dtype([("count", "i8"), ("lasting", "i8")])
# What an ask takes of one model of device, and the cores that must be free for it.
SIZE = np.dtype(
    [("memory", "i8"), ("cores", "i8"), ("free_cores", "i8"), ("suits", "?"), ("sole", "?"), ("repeats", "?")],
    align=True,
)
GAP = np.dtype([("room", "f4"), ("cpu_need", "f4"), ("memory_need", "f4")])
BIG_POD = np.dtype([("count", "i8"), ("cpu", "i8"), ("memory", "i8"), ("price", "f8")])


class PriceList(NamedTuple):
    gaps: Records  # By level.
    scarcity: NDArray[np.float64]  # By model.
    big_pods: Records
    big_pod_suits: NDArray[np.bool_]  # Big pod by model.
    churn: float  # Departures per placement, up to 1.


class Scratch(NamedTuple):
    devices: Records  # Room for one node's.
    twins: NDArray[np.int32]  # A row already scored, by the low bits of its fingerprint.


class Shape(NamedTuple):
    """A request in the scorer's terms, with its results."""

    policy: int
    cpu: int
    memory: int
    resources: NDArray[np.int64]  # Rows of column and amount.
    asks: Records
    sizes: Records  # Ask by model.
    verdicts: NDArray[np.int8]
    costs: NDArray[np.float32]
    first_picks: NDArray[np.int16]  # The position of the first device that the cost assumes.


@inlined
def _level(device: Any, free_memory: int, free_cores: int, tenants: int) -> int:
    if tenants >= device.slots:
        return 0
    if tenants == 0:
        return GRID
    return int(min(free_memory * GRID // device.memory, free_cores * GRID // device.cores, GRID - 1))


@inlined
def _has_room(size: Any, device: Any) -> bool:
    return bool(
        size.suits
        and device.tenants < device.slots
        and device.free_memory >= size.memory
        and device.free_cores >= size.free_cores
        and (not size.sole or device.tenants == 0)
    )


@inlined
def _value(
    node: Any,
    model: int,
    prices: PriceList,
    room: float,
    cpu_need: float,
    memory_need: float,
    idle: int,
    cpu: int,
    memory: int,
) -> float:
    """Roughly, how many devices' worth of future work a node in this state can still take."""
    if room < 1e-6:
        return 0.0
    risk = 0.0
    if cpu_need > 0:
        risk += _CPU_RISK * math.exp(-_RISK_DECAY * cpu / cpu_need)
    if memory_need > 0:
        risk += _MEMORY_RISK * math.exp(-_RISK_DECAY * memory / memory_need)
    value = (1 + prices.scarcity[model]) * (room - room**_RISK_POWER * risk)
    if idle == 0:
        return float(value)
    chance_to_drain = prices.churn * (idle / node.device_count) ** 2
    for index in range(len(prices.big_pods)):
        big = prices.big_pods[index]
        if prices.big_pod_suits[index, model]:
            if big.count <= idle and big.cpu <= cpu and big.memory <= memory:
                value += big.price * (idle // big.count)
            if chance_to_drain > 0 and big.cpu <= node.cpu and big.memory <= node.memory:
                value += chance_to_drain * big.price * (node.device_count // big.count)
    return float(value)


@inlined
def _appraise(node: Any, devices: Records, prices: PriceList, cpu: int, memory: int) -> None:
    """Bring the notes on a node and its devices up to date."""
    node.room = node.cpu_need = node.memory_need = node.value = 0.0
    node.idle = 0
    for position in range(len(devices)):
        device = devices[position]
        device.level = _level(device, device.free_memory, device.free_cores, device.tenants)
        gap = prices.gaps[device.level]
        node.room += gap.room
        node.cpu_need += gap.cpu_need
        node.memory_need += gap.memory_need
        node.idle += device.level == GRID
    if len(devices):
        model = devices[0].model
        node.value = _value(node, model, prices, node.room, node.cpu_need, node.memory_need, node.idle, cpu, memory)
    node.valued_at = node.changed_at


@inlined
def _passes_screen(shape: Shape, devices: Records) -> bool:
    for index in range(len(shape.asks)):
        ask, found = shape.asks[index], 0
        for position in range(len(devices)):
            device = devices[position]
            size = shape.sizes[index, device.model]
            if _has_room(size, device):
                found += device.slots - device.tenants if size.repeats else 1
        if found < ask.count:
            return False
    return True


@inlined
def _value_lost(shape: Shape, row: int, node: Any, trial: Records, prices: PriceList, cpu: int, memory: int) -> float:
    """Take the cheapest device for each one asked for, spending `trial`, a copy of the node's devices."""
    room, cpu_need, memory_need, idle = node.room, node.cpu_need, node.memory_need, node.idle
    model, best_value, picks = trial[0].model, 0.0, 0
    for index in range(len(shape.asks)):
        ask = shape.asks[index]
        for _ in range(ask.count * ask.lasting):
            best, best_level, last_before, last_after = -1, 0, -1, -1
            for position in range(len(trial)):
                device = trial[position]
                if device.model < 0:
                    continue
                size = shape.sizes[index, device.model]
                if not _has_room(size, device):
                    continue
                cores_left = max(device.free_cores - size.cores, 0)
                level = _level(device, device.free_memory - size.memory, cores_left, device.tenants + 1)
                if device.level == last_before and level == last_after:
                    continue
                last_before, last_after = device.level, level
                before, after = prices.gaps[device.level], prices.gaps[level]
                value = _value(
                    node,
                    model,
                    prices,
                    room - before.room + after.room,
                    cpu_need - before.cpu_need + after.cpu_need,
                    memory_need - before.memory_need + after.memory_need,
                    idle - (device.level == GRID),
                    cpu,
                    memory,
                )
                if best < 0 or value > best_value:
                    best, best_level, best_value = position, level, value
            if best < 0:
                return LONG_SHOT
            if picks == 0:
                shape.first_picks[row] = best
            picks += 1
            device = trial[best]
            before, after = prices.gaps[device.level], prices.gaps[best_level]
            room += after.room - np.float64(before.room)
            cpu_need += after.cpu_need - np.float64(before.cpu_need)
            memory_need += after.memory_need - np.float64(before.memory_need)
            idle -= device.level == GRID
            size = shape.sizes[index, device.model]
            device.free_memory -= size.memory
            device.free_cores = max(device.free_cores - size.cores, 0)
            device.tenants += 1
            device.level = best_level
            if not size.repeats:
                device.model = ~device.model  # One container's devices are distinct, so hide this one from it.
        for position in range(len(trial)):
            trial[position].model = max(trial[position].model, ~trial[position].model)
    if picks == 0:
        best_value = _value(node, model, prices, room, cpu_need, memory_need, idle, cpu, memory)
    return float(node.value - best_value)


@inlined
def _fullness(shape: Shape, node: Any, devices: Records, cpu: int, memory: int) -> float:
    """How full the node's devices are before the pod, from 0 to 3. A pod that wants none minds CPU and memory."""
    host_fullness = float(2 - cpu / max(node.cpu, 1) - memory / max(node.memory, 1))
    if len(shape.asks) == 0 and shape.policy == SPREAD:
        return host_fullness
    slots = tenants = cores = free_cores = device_memory = free_memory = 0
    for position in range(len(devices)):
        device = devices[position]
        slots += device.slots
        tenants += device.tenants
        cores += device.cores
        free_cores += device.free_cores
        device_memory += device.memory
        free_memory += device.free_memory
    fullness = tenants / slots + 2 - free_cores / cores - free_memory / device_memory if slots else 3.0
    # Packed by CPU alone, pods with no device would strand the idle devices beside them.
    return fullness if len(shape.asks) else fullness + _HOST_TIE_BREAK * host_fullness


@inlined
def _cost(shape: Shape, arrays: Arrays, prices: PriceList, scratch: Records, row: int) -> float:
    node = arrays.nodes[row]
    if not node.open:
        return NO_FIT
    for index in range(len(shape.resources)):
        if arrays.free[row, shape.resources[index, 0]] < shape.resources[index, 1]:
            return NO_FIT
    devices = arrays.devices[node.first_device : node.first_device + node.device_count]
    if not _passes_screen(shape, devices):
        return NO_FIT
    cpu, memory = arrays.free[row, CPU_COLUMN], arrays.free[row, MEMORY_COLUMN]
    if shape.policy != PRICED:
        fullness = _fullness(shape, node, devices, cpu, memory)
        return -fullness if shape.policy == BINPACK else fullness
    cost = 0.0 if len(shape.asks) else _CPU_TIE_BREAK * (cpu - shape.cpu)
    if len(devices):
        if node.valued_at != node.changed_at:
            _appraise(node, devices, prices, cpu, memory)
        trial = scratch[: len(devices)]
        for position in range(len(devices)):
            trial[position] = devices[position]
        cost += _value_lost(shape, row, node, trial, prices, cpu - shape.cpu, memory - shape.memory)
    return float(cost)


@inlined
def _fingerprint(arrays: Arrays, row: int) -> int:
    """A 64-bit digest of all that a node's cost depends on, its labels aside."""
    node = arrays.nodes[row]
    if node.fingerprinted_at != node.changed_at:
        digest = _stir(_stir(_stir(node.device_count, node.open), node.cpu), node.memory)
        for column in range(arrays.free.shape[1]):
            digest = _stir(digest, arrays.free[row, column])
        for at in range(node.first_device, node.first_device + node.device_count):
            device = arrays.devices[at]
            digest = _stir(_stir(_stir(digest, device.model), device.slots), device.tenants)
            digest = _stir(_stir(digest, device.free_memory), device.free_cores)
        node.fingerprint, node.fingerprinted_at = digest, node.changed_at
    return int(node.fingerprint)


@inlined
def _stir(digest: int, number: int) -> int:
    stirred = (digest * 31 + number + 1) * 0x5851F42D4C957F2D
    return stirred ^ ((stirred >> 32) & 0xFFFFFFFF)


@compiled
def rescore(shape: Shape, arrays: Arrays, prices: PriceList, scratch: Scratch, since: int, clock: int) -> None:
    """Redo the costs of the nodes logged from `since` on, or of all nodes if that is negative or too long ago."""
    everything = since < 0 or clock - since > LOG_SIZE
    for slot in range(len(scratch.twins) if everything else 0):
        scratch.twins[slot] = -1
    for step in range(len(shape.costs) if everything else clock - since):
        row = step if everything else arrays.log[(since + step) % LOG_SIZE]
        if not everything and arrays.nodes[row].changed_at != since + step:
            continue
        if shape.verdicts[row]:
            shape.costs[row] = NO_FIT
            continue
        if everything:
            # Most nodes of a large fleet are in the same state as some other, so each state is scored once.
            fingerprint = _fingerprint(arrays, row)
            twin = scratch.twins[fingerprint & (TWIN_SLOTS - 1)]
            if twin >= 0 and arrays.nodes[twin].fingerprint == fingerprint:
                shape.costs[row], shape.first_picks[row] = shape.costs[twin], shape.first_picks[twin]
                continue
            scratch.twins[fingerprint & (TWIN_SLOTS - 1)] = row
        shape.costs[row] = _cost(shape, arrays, prices, scratch.devices, row)
