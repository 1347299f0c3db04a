"""`moorage demo`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moorage.cli.sandbox import BinariesDirectory, announce, binaries_or_replay
from moorage.model.errors import MoorageError
from moorage.sandbox.binaries import Binaries

if TYPE_CHECKING:
    from moorage.sandbox.lifecycle import Pod


def demo(
    *,
    seed: Annotated[int, typer.Option(help="Picks the sizes of the pods.")] = 1,
    binaries: BinariesDirectory = None,
) -> None:
    """Place a generated mixed workload on a sandbox, show the result, check it, and exit."""
    from moorage.sandbox.tasks import run_interruptibly

    if interruption := run_interruptibly(_demonstrate(binaries_or_replay(binaries), seed)):
        raise typer.Exit(128 + interruption)
    print("The sandbox has stopped. For one that you can use with kubectl, run: moorage sandbox")


async def _demonstrate(binaries: Binaries, seed: int) -> None:
    from moorage.sandbox import audit, workload
    from moorage.sandbox.fleet import racked_fleet
    from moorage.sandbox.sandbox import Sandbox

    fleet, items = racked_fleet(workload.DEMO_NODES), workload.mixed_workload(seed)
    announce(fleet)
    async with Sandbox(binaries, fleet) as box:
        print(
            f"\nSubmitting {sum(item.replicas for item in items)} pods: multi-GPU, whole-GPU, fractional and CPU-only "
            "ones, a Deployment, a Job, and one that cannot fit.",
            flush=True,
        )
        for item in items:
            await workload.submit(box.client, item)
        pods = await audit.settled_pods(box, items)
        await _show(box.kubeconfig, "status")
        for item in items:
            if item.fate is workload.Fate.WAITS:
                await _show(box.kubeconfig, "why", item.name)
    if violations := audit.violations(items, fleet, pods):
        raise MoorageError("the demo's placements are wrong:\n  " + "\n  ".join(violations))
    print(_summary(pods))


async def _show(kubeconfig: Path, *arguments: str) -> None:
    import asyncio

    command = " ".join(("moorage", *arguments))
    print(f"\n$ {command}", flush=True)
    argv = (sys.executable, "-m", "moorage", *arguments, "--kubeconfig", str(kubeconfig))
    # It gets a group of its own, so that Ctrl-C reaches it only through the cleanup below.
    child = await asyncio.create_subprocess_exec(*argv, process_group=0)
    try:
        status = await child.wait()
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if status:
        raise MoorageError(f"`{command}` exited with status {status}.")


def _summary(pods: Sequence["Pod"]) -> str:
    from moorage.sandbox.audit import shares_by_device

    phases = [pod.status.phase for pod in pods]
    tenants = [len(shares) for shares in shares_by_device(pods).values()]
    shared = [count for count in tenants if count > 1]
    return (
        f"\nPods: {phases.count('Running')} running, {phases.count('Succeeded')} finished, "
        f"{phases.count('Pending')} waiting. GPUs: {len(tenants)} in use, {len(shared)} of them shared by "
        f"{sum(shared)} pods.\nChecked on the API server's records: every placed pod got the GPUs it asked for, "
        "and no GPU is over-committed."
    )
