"""`moorage sandbox`."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moorage.cli import names
from moorage.cli.options import Context, Kubeconfig, Namespace
from moorage.cli.targets import read_target
from moorage.model.requests import Policy
from moorage.sandbox.binaries import DIRECTORY_VARIABLE, Binaries, UnsupportedPlatform, find_binaries
from moorage.sandbox.fleet_names import FaultKind, Fleet

if TYPE_CHECKING:
    from moorage.sandbox.fleet import NodeSpec

BinariesDirectory = Annotated[
    Path | None,
    typer.Option(
        "--binaries",
        metavar="DIR",
        help=f"Your own etcd, kubectl and kube-* programs. Default: ${DIRECTORY_VARIABLE}, else fetched once.",
    ),
]

_FOLLOW_SECONDS = 0.2
_GUIDE = """
The sandbox is ready.

  kubeconfig  {kubeconfig}
  kubectl     {kubectl}
  logs        {logs}
  metrics     {metrics}

In another terminal, in your clone of Moorage:

  export KUBECONFIG={quoted_kubeconfig}
  export PATH={quoted_path}:"$PATH"
  kubectl apply -f examples/
  kubectl get pods -o wide
  moorage status
  moorage why too-big
  kubectl apply -f examples/gangs/
  kubectl get gangs
  kubectl apply -f examples/instances/
  kubectl get instances
  moorage sandbox fault device node-01 0
  moorage device list node-01

Ctrl-C stops it and removes everything in it."""


sandbox = typer.Typer(subcommand_metavar="[fault|logs]")


@sandbox.callback(invoke_without_command=True)
def serve(
    invocation: typer.Context,
    *,
    nodes: Annotated[int, typer.Option(min=0, max=5000, help="How many simulated nodes to start with.")] = 6,
    fleet: Annotated[Fleet, typer.Option(help="Which devices they have.")] = Fleet.NVIDIA,
    policy: Annotated[Policy, typer.Option(help="The scheduler's placement policy.")] = Policy.PRICED,
    write_kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the kubeconfig to this new file while running.")
    ] = None,
    binaries: BinariesDirectory = None,
) -> None:
    """Run a real Kubernetes control plane with simulated GPU nodes, until Ctrl-C. Needs no root or Docker."""
    if invocation.invoked_subcommand:
        return
    from moorage.sandbox.export import check_destination
    from moorage.sandbox.tasks import run_interruptibly

    if write_kubeconfig:
        write_kubeconfig = write_kubeconfig.expanduser().absolute()
        check_destination(write_kubeconfig)
    run_interruptibly(_serve(binaries_or_replay(binaries), nodes, fleet, policy, write_kubeconfig))
    print("\nThe sandbox has stopped.")


@sandbox.command()
def fault(
    kind: Annotated[FaultKind, typer.Argument(help="What fails.")],
    target: Annotated[str, typer.Argument(help="The node's name, or the rack's.")],
    device: Annotated[str | None, typer.Argument(help="An id or index. A network fault without one is on all.")] = None,
    *,
    code: Annotated[str | None, typer.Option(help="The fault's code. Default: a typical one.")] = None,
    incurable: Annotated[bool, typer.Option("--incurable", help="No reset cures this device fault.")] = False,
    lift: Annotated[bool, typer.Option("--lift", help="Take the fault away.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Inject a fault into a running sandbox, or lift it."""
    from moorage.kube.client import connect
    from moorage.sandbox.faults import Injection, inject

    async def act() -> None:
        injection = Injection(kind=kind, target=target, device=device, code=code, incurable=incurable, lift=lift)
        async with connect(kubeconfig, context) as client:
            changed = await inject(client, injection)
        for node, faults in changed.items():
            for one in faults:
                print(f"{one.device} on {node} {'no longer has' if lift else 'now has'} the fault {one.code}.")
        print("`moorage device list` shows what follows." if any(changed.values()) else "There is no such fault.")

    asyncio.run(act())


@sandbox.command()
def logs(
    pod: Annotated[str, typer.Argument(help="A pod that runs locally.", autocompletion=names.pods)],
    *,
    container: Annotated[
        str | None, typer.Option("--container", "-c", help="Default: the launched one, else the first.")
    ] = None,
    namespace: Namespace = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the pod is removed.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print the output of a pod that a sandbox runs as a local process."""
    from moorage.kube.client import connect
    from moorage.sandbox.logs import find_log

    async def find() -> Path:
        async with connect(kubeconfig, context) as client:
            return await find_log(client, read_target([pod], "pod").name, namespace=namespace, container=container)

    with asyncio.run(find()).open("rb") as log:
        while True:
            more = follow and os.fstat(log.fileno()).st_nlink
            shutil.copyfileobj(log, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            if not more:
                return
            time.sleep(_FOLLOW_SECONDS)


def binaries_or_replay(directory: Path | None) -> Binaries:
    """Find the binaries. Where there can be none, say so, run the offline replay instead, and exit."""
    try:
        return find_binaries(directory)
    except UnsupportedPlatform as error:
        print(
            f"moorage: {error}\nRunning the offline replay instead: the same engine, with no cluster.", file=sys.stderr
        )
        raise typer.Exit(subprocess.call([sys.executable, "-m", "moorage", "replay"])) from None


def announce(fleet: Sequence["NodeSpec"]) -> None:
    models = Counter[str]()
    for node in fleet:
        models[node.model] += node.device_count
    gpus = ", ".join(f"{count:,} x {model}" for model, count in models.items()) or "no GPUs"
    print("Starting a real etcd, API server and controller manager, and Moorage's scheduler and assembler.")
    print(f"Simulated nodes: {len(fleet):,}, with {gpus}.", flush=True)


async def _serve(binaries: Binaries, nodes: int, kind: Fleet, policy: Policy, destination: Path | None) -> None:
    from moorage.sandbox.export import exported_kubeconfig
    from moorage.sandbox.fleet import racked_fleet
    from moorage.sandbox.sandbox import Sandbox

    fleet = racked_fleet(nodes, kind)
    announce(fleet)
    async with Sandbox(binaries, fleet, scheduler_args=("--policy", policy.value)) as box:
        with ExitStack() as stack:
            if destination:
                stack.enter_context(exported_kubeconfig(box.kubeconfig.read_bytes(), destination))
            kubeconfig = destination or box.kubeconfig
            guide = _GUIDE.format(
                kubeconfig=kubeconfig,
                kubectl=binaries.path("kubectl"),
                logs=box.control_plane.directory / "*.log",
                metrics=f"{box.scheduler_url}/metrics",
                quoted_kubeconfig=shlex.quote(str(kubeconfig)),
                quoted_path=shlex.quote(_search_path(binaries)),
            )
            print(guide, flush=True)
            await box.serve_forever()


def _search_path(binaries: Binaries) -> str:
    """What to add to $PATH so that both kubectl and moorage are found."""
    scripts = [] if shutil.which("moorage") else [sysconfig.get_path("scripts")]
    return os.pathsep.join([str(binaries.directory), *scripts])
