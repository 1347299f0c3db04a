"""The gangs benchmark's second half: a burst of placement groups, in Moorage and in Ray."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import uvloop
from msgspec import Struct
from msgspec.structs import replace

from bench.audit import Group, audit_groups
from bench.findings import Figure, Findings, Target
from bench.suite import Sizes, Suite, announce
from bench.workload import uniform_fleet
from moorage.model.errors import InvalidInput
from moorage.sandbox.binaries import Binaries, find_binaries
from moorage.sandbox.control_plane import POLL_SECONDS
from moorage.sandbox.processes import Supervisor
from moorage.sandbox.sandbox import Sandbox

RAY_VARIABLE = "MOORAGE_RAY_PYTHON"
TIMES_RAY = Target(">=", 1)

_BUNDLES, _BUNDLE_CPUS, _WARM_UP = 4, 1, 50
_CLIENT = Path(__file__).with_name("group_client.py")
_CLIENT_SECONDS = 600
# Ray asks for no password, so it gets a network of its own in which there is only loopback.
_ISOLATED = (
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"',
    "sh",
)
_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this makes loopback the node's address.
    # It would start a worker for each of the node's CPUs, and the burst needs none.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


class _Burst(Struct, frozen=True):
    seconds: float
    groups: list[Group]
    version: str = ""
    cpus_by_node: dict[str, int] = {}


def check_room(sizes: Sizes) -> None:
    [node] = uniform_fleet(1)
    room = sizes.nodes * (min(node.pod_limit, node.cpu_milli // (1000 * _BUNDLE_CPUS)) // _BUNDLES)
    if room < (wanted := _WARM_UP + sizes.groups):
        raise InvalidInput(f"{sizes.nodes:,} nodes hold only {room:,} of the {wanted:,} groups. Raise --nodes.")


def run(suite: Suite) -> Findings:
    sizes, binaries, obstacle = suite.sizes, find_binaries(suite.binaries), _why_ray_cannot_run(suite.ray_python)
    bursts: dict[str, list[_Burst]] = {}
    for number in range(1, suite.rounds + 1):
        announce(f"moorage's groups, round {number} of {suite.rounds}")
        bursts.setdefault("moorage", []).append(uvloop.run(_moorage(binaries, sizes)))
        if suite.ray_python and not obstacle:
            announce(f"ray's groups, round {number} of {suite.rounds}")
            bursts.setdefault("ray", []).append(uvloop.run(_ray(suite.ray_python, sizes)))

    rates = {side: statistics.median(sizes.groups / burst.seconds for burst in each) for side, each in bursts.items()}
    findings = Findings(
        figures=[Figure(f"{side}: placement groups made ready", rate, "groups/s") for side, rate in rates.items()],
        notes=[
            f"One Python process creates {sizes.groups:,} STRICT_PACK groups of {_BUNDLES} one-CPU bundles, then waits "
            f"for each. A burst of {_WARM_UP} goes first, off the clock. Moorage has {sizes.nodes:,} nodes, and stores "
            "each group in etcd (without fsync)."
        ],
        faults=[f"{side}: {fault}" for side, each in bursts.items() for one in each for fault in _audit(one, sizes)],
    )
    if obstacle:
        findings.not_run.append(f"the comparison with Ray: {obstacle}")
    else:
        findings.figures.append(Figure("moorage against ray", rates["moorage"] / rates["ray"], "x", TIMES_RAY))
        findings.notes.append(
            f"Ray {bursts['ray'][0].version} gets the same calls. It has one node with just enough CPUs, keeps its "
            "groups in memory, and starts no spare workers and no dashboard. The two never run at the same time. "
            "Ray slows as its node holds more groups, so a longer burst favours Moorage."
        )
    return findings


def _why_ray_cannot_run(python: Path | None) -> str:
    if python is None:
        return "`make bench` installs Ray, or name a Python that has it with --ray-python."
    if not _succeeds(python, "-c", "import importlib.util, sys; sys.exit(not importlib.util.find_spec('ray'))"):
        return f"{python} is not a Python that has Ray."
    if not _succeeds(*_ISOLATED, "true"):
        return "Ray runs in a network namespace of its own, which needs `unshare`, `ip` and user namespaces."
    return ""


def _succeeds(*argv: str | Path) -> bool:
    try:
        return subprocess.run(argv, capture_output=True).returncode == 0
    except OSError:
        return False


async def _moorage(binaries: Binaries, sizes: Sizes) -> _Burst:
    fleet = uniform_fleet(sizes.nodes)
    async with Sandbox(binaries, fleet, controllers=False, simulate_pods=False) as box:
        env = {"KUBECONFIG": str(box.kubeconfig)}
        burst = await _run_client(box.control_plane.processes, [sys.executable], "moorage", sizes, env)
    return replace(burst, cpus_by_node={node.name: node.cpu_milli // 1000 for node in fleet})


async def _ray(python: Path, sizes: Sizes) -> _Burst:
    with Supervisor() as processes:
        home = processes.directory
        # Without this file Ray asks the clouds' metadata services where it runs, even with usage statistics off.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        inherited = dict.fromkeys(name for name in os.environ if name.startswith("RAY_"))
        env = inherited | _RAY_SETTINGS | {"HOME": str(home), "RAY_TMPDIR": str(home)}
        return await _run_client(processes, [*_ISOLATED, python], "ray", sizes, env)


async def _run_client(
    processes: Supervisor, python: Sequence[str | Path], side: str, sizes: Sizes, env: Mapping[str, str | None]
) -> _Burst:
    settings = {"warm_up": _WARM_UP, "timed": sizes.groups, "bundles": _BUNDLES, "bundle_cpus": _BUNDLE_CPUS}
    result, deadline = processes.directory / "burst.json", time.monotonic() + _CLIENT_SECONDS
    client = processes.start(f"{side}-client", [*python, "-P", _CLIENT, side, json.dumps(settings), result], env)
    while not result.exists():
        processes.check()
        if time.monotonic() > deadline:
            raise client.failure(f"had not finished after {_CLIENT_SECONDS} seconds")
        await asyncio.sleep(POLL_SECONDS)
    return msgspec.json.decode(result.read_bytes(), type=_Burst)


def _audit(burst: _Burst, sizes: Sizes) -> list[str]:
    return audit_groups(
        burst.groups,
        count=_WARM_UP + sizes.groups,
        bundles=_BUNDLES,
        bundle_cpus=_BUNDLE_CPUS,
        cpus_by_node=burst.cpus_by_node,
    )
