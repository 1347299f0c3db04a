"""Turns the learned mix and the fleet's state into the prices that the scorer uses. See docs/packing.md."""

import numpy as np
from numpy.typing import NDArray

from moorage.placement.demand import Demand, Mix
from moorage.placement.gaps import GapMarket
from moorage.placement.kernel import BIG_POD, PriceList
from moorage.placement.table import CPU_COLUMN, GRID, MEMORY_COLUMN, Records, Table

_LEAST_HORIZON = 0.02  # Of the fleet. Even a full cluster expects this much more work.
# At settled prices, opening an idle device ties with filling a gap. The forecast may be wrong, so the gap wins.
_IDLE_PREMIUM = 0.02
_SCARCITY_PRICE, _SCARCITY_POWER = 0.04, 4
_BIG_POD_PRICE, _BIG_POD_POWER, _BIG_POD_MAX_PRESSURE = 0.05, 1.5, 4
_BIG_POD_HORIZON, _BIG_POD_CHURN_HORIZON = 0.025, 0.1
_MAX_BIG_PODS = 48


def quote(table: Table, demand: Demand, market: GapMarket, churn: float) -> PriceList:
    devices = table.arrays.devices
    usable = devices["slots"] > 0
    idle = usable & (devices["tenants"] == 0)
    fleet = np.bincount(devices["model"][usable], minlength=len(table.models))
    idle_by_model = np.bincount(devices["model"][idle], minlength=len(table.models))
    mix = demand.mix(table.models, fleet.tolist())
    load = mix.wants["weight"] * mix.wants["count"] * mix.wants["size"] / GRID  # In devices.
    horizon = max(idle.sum(), _LEAST_HORIZON * usable.sum(), 1)
    gaps = _value_gaps(market, mix.wants, load.sum(), horizon, devices[usable & ~idle])
    big_horizon = idle.sum() + (_BIG_POD_HORIZON + _BIG_POD_CHURN_HORIZON * churn) * usable.sum()
    big_pods, big_pod_suits = _price_big_pods(table, mix, idle, big_horizon / load.sum())
    return PriceList(gaps, _price_models(mix, load, idle_by_model), big_pods, big_pod_suits, churn)


def _value_gaps(market: GapMarket, wants: Records, load: float, horizon: float, shared: Records) -> Records:
    memory_left = shared["free_memory"].astype(np.int64) * GRID // shared["memory"]
    cores_left = shared["free_cores"].astype(np.int64) * GRID // shared["cores"]
    levels = np.minimum(memory_left, cores_left)[shared["tenants"] < shared["slots"]]
    supply = np.bincount(np.minimum(levels, GRID - 1), minlength=GRID)
    parts = wants[wants["size"] < GRID]
    forecast = parts["weight"] * parts["count"] * horizon / load
    cpu, memory = parts["cpu"] / parts["count"], parts["memory"] / parts["count"]
    gaps = market.settle(parts["size"], forecast, cpu, memory, supply)
    gaps[GRID] = (1 + _IDLE_PREMIUM, wants["weight"] @ wants["cpu"] / load, wants["weight"] @ wants["memory"] / load)
    return gaps


def _price_models(mix: Mix, load: NDArray[np.float64], idle: NDArray[np.int64]) -> NDArray[np.float64]:
    """A surcharge on models that choosy pods will run out of before the cluster as a whole runs out."""
    prices = np.zeros(len(idle))
    for models in np.unique(mix.suits[~mix.suits.all(axis=1)], axis=0):
        confined = load[~mix.suits[:, ~models].any(axis=1)].sum() / load.sum()
        pressure = min(1, confined * (idle.sum() + 1) / (idle[models].sum() + 1))
        prices[models] = np.maximum(prices[models], _SCARCITY_PRICE * pressure**_SCARCITY_POWER)
    return prices


def _price_big_pods(
    table: Table, mix: Mix, idle: NDArray[np.bool_], arrivals_per_weight: float
) -> tuple[Records, NDArray[np.bool_]]:
    """A reward for keeping room for each pod of several whole devices, which rises as such room runs out."""
    big = np.flatnonzero((mix.wants["count"] > 1) & (mix.wants["size"] == GRID))
    big = big[np.argsort(-mix.wants["weight"][big], kind="stable")[:_MAX_BIG_PODS]]
    wants, suits = mix.wants[big], mix.suits[big]
    nodes, idle_before = table.arrays.nodes, np.concatenate(([0], idle.cumsum()))
    idle_on_node = idle_before[nodes["first_device"] + nodes["device_count"]] - idle_before[nodes["first_device"]]
    rows = np.flatnonzero(idle_on_node > 1)
    idle_on_node, free = idle_on_node[rows], table.arrays.free[rows]
    model = table.arrays.devices["model"][nodes["first_device"][rows]]
    big_pods = np.zeros(len(big), BIG_POD)
    for index, want in enumerate(wants):
        count = want["count"]
        fits = suits[index, model] & (free[:, CPU_COLUMN] >= want["cpu"]) & (free[:, MEMORY_COLUMN] >= want["memory"])
        places = (idle_on_node[fits] // count).sum()
        peers = wants["weight"][wants["count"] == count].sum()
        pressure = min(_BIG_POD_MAX_PRESSURE, peers * arrivals_per_weight / (places + 1))
        price = _BIG_POD_PRICE * count * want["weight"] / peers * pressure**_BIG_POD_POWER
        big_pods[index] = (count, want["cpu"], want["memory"], price)
    return big_pods, suits
