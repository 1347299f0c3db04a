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
    from moorage.sandbox.sandbox import Sandbox


def demo(
    *,
    seed: Annotated[int, typer.Option(help="Picks the sizes of the pods.")] = 1,
    binaries: BinariesDirectory = None,
) -> None:
    """Place gangs and a mixed workload on a sandbox, heal a broken GPU, check the result, and exit."""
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
        await _demonstrate_gangs(box, binaries)
        await _demonstrate_healing(box)
        print(
            f"\nSubmitting {sum(item.replicas for item in items)} more pods: multi-GPU, whole-GPU, fractional and "
            "CPU-only ones, a Deployment, a Job, and one that cannot fit.",
            flush=True,
        )
        for item in items:
            await workload.submit(box.client, item)
        everything = [*workload.GANG_WORKLOAD, *items]
        pods = await audit.settled_pods(box, everything)
        await _show(box.kubeconfig, "status")
        for item in items:
            if item.fate is workload.Fate.WAITS:
                await _show(box.kubeconfig, "why", item.name)
    if violations := audit.violations(everything, fleet, pods):
        raise MoorageError("the demo's placements are wrong:\n  " + "\n  ".join(violations))
    print(_summary(pods))


async def _demonstrate_gangs(box: "Sandbox", binaries: Binaries) -> None:
    from moorage.sandbox import audit, workload

    fits, waits = gangs = workload.GANG_WORKLOAD
    print(
        f"\nSubmitting two gangs that must each lie in one rack: {fits.name}, an Indexed Job of {fits.replicas} "
        f"one-GPU pods, and {waits.name}, {waits.replicas} pods of {waits.gpus} GPUs.",
        flush=True,
    )
    for gang in gangs:
        await workload.submit(box.client, gang)
    await audit.settle_gangs(box, gangs)
    # Left to itself, kubectl keeps a cache in the user's home.
    options = (f"--cache-dir={box.control_plane.directory}/kubectl-cache", f"--kubeconfig={box.kubeconfig}")
    await _run("kubectl get gangs", [binaries.path("kubectl"), "get", "gangs", *options])
    await _show(box.kubeconfig, "why", f"gang/{waits.name}")


async def _demonstrate_healing(box: "Sandbox") -> None:
    from moorage.sandbox import audit, workload

    gang = workload.GANG_WORKLOAD[0]
    before = await audit.settled_pods(box, workload.GANG_WORKLOAD)
    member = next(pod for pod in before if pod.metadata.labels[workload.ITEM] == gang.name)
    print(f"\nBreaking the GPU of {member.metadata.name}. Nobody does anything after that.", flush=True)
    await _show(box.kubeconfig, "sandbox", "fault", "device", member.spec.node_name, audit.device_of(member))
    successor = await audit.await_healing(box, before, member)
    await _show(box.kubeconfig, "device", "list", member.spec.node_name)
    print(
        f"\n{member.metadata.name} was evicted, its GPU was reset and is back in service, and "
        f"{successor.metadata.name} runs in its place. No other pod was touched.",
        flush=True,
    )


async def _show(kubeconfig: Path, *arguments: str) -> None:
    argv = (sys.executable, "-m", "moorage", *arguments, "--kubeconfig", str(kubeconfig))
    await _run(" ".join(("moorage", *arguments)), argv)


async def _run(command: str, argv: Sequence[str | Path]) -> None:
    """`command` is what a user would type for `argv`."""
    import asyncio

    print(f"\n$ {command}", flush=True)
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
        "no GPU is over-committed, one gang is whole in one rack, and the other has no pod bound."
    )
