"""`moorage status`"""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace
from rich.console import Console
from rich.table import Table
from rich.text import Text

from moorage.cli import names
from moorage.cli.answers import Question
from moorage.cli.device_config import DeviceConfig
from moorage.cli.options import (
    AllNamespaces,
    Context,
    ExitCode,
    Format,
    Kubeconfig,
    NodeSelector,
    Output,
    SchedulerNames,
    Watch,
    XpuTemplates,
)
from moorage.cli.output import count_the_rest, plain, table
from moorage.cli.targets import read_target
from moorage.model.errors import NoSuchObject

if TYPE_CHECKING:
    from moorage.kube.client import Client
    from moorage.scheduler.views.instances import InstanceView
    from moorage.scheduler.views.overview import DeviceView, GangView, NodeView, Overview, Usage
    from moorage.scheduler.views.queues import QueueView

_WAITING_PODS_SHOWN, _GANGS_SHOWN, _INSTANCES_SHOWN = 10, 20, 20


def status(
    node: Annotated[
        list[str] | None,
        typer.Argument(metavar="NODE", help="Show this node's devices and their pods.", autocompletion=names.nodes),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            help="Only its gangs, instances and waiting pods. Default: all.",
            autocompletion=names.namespaces,
        ),
    ] = None,
    all_namespaces: AllNamespaces = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: SchedulerNames = None,
    device_config: DeviceConfig = None,
    xpu_templates: XpuTemplates = None,
    node_selector: NodeSelector = "",
    output: Output = Format.TEXT,
    watch: Watch = False,
    exit_code: ExitCode = False,
) -> None:
    """Show the nodes, how full each device is, the gangs, instances and queues, and which pods wait."""
    name = read_target(node, "node").name if node else None

    from moorage.cli.settings import cluster_settings
    from moorage.scheduler.views.overview import overview
    from moorage.scheduler.views.snapshot import take_snapshot

    settings = cluster_settings(scheduler_name, device_config, xpu_templates, node_selector)

    async def ask(client: "Client") -> "Overview":
        cluster = overview(await take_snapshot(client, settings))
        return _within(namespace, cluster) if namespace and not all_namespaces else cluster

    async def ask_of_node(client: "Client") -> "NodeView":
        for view in (await ask(client)).nodes:
            if view.name == name:
                return view
        raise NoSuchObject(f"there is no node {name}. `moorage status` lists the nodes.")

    question = (
        Question(ask_of_node, _show_node, lambda node: not all(device.usable for device in node.devices))
        if name
        else Question(ask, _show, lambda cluster: bool(cluster.waiting or cluster.faults))
    )
    question.answer(kubeconfig, context, output, watch=watch, exit_code=exit_code)


def _within(namespace: str, cluster: "Overview") -> "Overview":
    """Nodes and queues belong to no namespace, so they stay whole."""
    prefix = f"{namespace}/"
    return replace(
        cluster,
        gangs=[gang for gang in cluster.gangs if gang.name.startswith(prefix)],
        instances=[instance for instance in cluster.instances if instance.name.startswith(prefix)],
        waiting=[waiting for waiting in cluster.waiting if waiting.pod.startswith(prefix)],
    )


def _show_node(out: Console, node: "NodeView") -> None:
    out.print(_nodes_table([node]), "", _devices_table(node), sep="\n")


def _show(out: Console, cluster: "Overview") -> None:
    share = f" ({cluster.devices_allocated / cluster.devices:.0%})" if cluster.devices else ""
    out.print(
        f"Nodes: {len(cluster.nodes):,}. Devices allocated: {cluster.devices_allocated:,.1f} of {cluster.devices:,}"
        f"{share}. Pods waiting: {len(cluster.waiting):,}.\n"
    )
    out.print(_nodes_table(cluster.nodes))
    if cluster.gangs:
        out.print("", _gangs_table(cluster.gangs), sep="\n")
    if cluster.instances:
        out.print("", _instances_table(cluster.instances), sep="\n")
    if cluster.queues:
        out.print("", _queues_table(cluster.queues), sep="\n")
    if cluster.waiting:
        waiting = table("WAITING", "WHY")
        for pod in cluster.waiting[:_WAITING_PODS_SHOWN]:
            waiting.add_row(pod.pod, plain(pod.message))
        count_the_rest(waiting, len(cluster.waiting))
        out.print("", waiting, sep="\n")
    for fault in cluster.faults:
        out.print(f"\nFault: {plain(fault)}", style="red")


def _nodes_table(nodes: list["NodeView"]) -> Table:
    with_notes = any(node.notes for node in nodes)
    rows = table("NODE", "DEVICES", "% FULL, EACH", "CPU", "GiB", "PODS", *["NOTES"] * with_notes)
    for node in nodes:
        models = Counter(device.model or device.vendor for device in node.devices)
        rows.add_row(
            node.name,
            plain(", ".join(f"{count} {model}" for model, count in models.items())),
            Text(" ").join(map(_fullness, node.devices)),
            _ratio(node.cpu_milli, 1000),
            _ratio(node.memory_mib, 1024),
            str(node.pods),
            *[plain("; ".join(node.notes))] * with_notes,
        )
    return rows


def _gangs_table(gangs: list["GangView"]) -> Table:
    rows = table("GANG", "STATE", "PLACED", "WHERE", "WHY")
    for gang in sorted(gangs, key=lambda gang: gang.state == "CREATED")[:_GANGS_SHOWN]:
        where = "/".join(gang.domains.values()) or (gang.nodes[0] if len(gang.nodes) == 1 else "")
        where = where or (f"{len(gang.nodes):,} nodes" if gang.nodes else "")
        rows.add_row(plain(gang.name), gang.state, f"{gang.placed:,}/{gang.size:,}", plain(where), plain(gang.message))
    count_the_rest(rows, len(gangs))
    return rows


def _instances_table(instances: list["InstanceView"]) -> Table:
    rows = table("INSTANCE", "ROLE", "MODEL", "PHASE", "GENERATION", "MEMBERS", "RESTARTS", "WHY")
    for each in sorted(instances, key=lambda each: each.phase in ("Running", "Succeeded"))[:_INSTANCES_SHOWN]:
        counts = (f"{each.generation:,}", f"{each.members:,}/{each.pods:,}", f"{each.restarts:,}")
        rows.add_row(plain(each.name), each.role, plain(each.model), each.phase, *counts, plain(each.message))
    count_the_rest(rows, len(instances))
    return rows


def _queues_table(queues: list["QueueView"]) -> Table:
    rows = table("QUEUE", "MODEL", "USED", "SHARE", "GUARANTEE", "LIMIT", "WAITING", "FAULTS")
    for queue in queues:
        name, faults = "  " * queue.depth + plain(queue.name or "(none)"), plain(" ".join(queue.faults))
        for each in queue.models:
            amounts = (each.used, each.share, each.guarantee, each.limit, each.waiting)
            rows.add_row(name, plain(each.model), *("-" if n is None else f"{n:g}" for n in amounts), faults)
            name = faults = ""
        if not queue.models:
            rows.add_row(name, *[""] * 6, faults)
    return rows


def _devices_table(node: "NodeView") -> Table:
    rows = table("INDEX", "DEVICE", "% FULL", "MiB", "CORES", "SLOTS", "PODS")
    for device in node.devices:
        memory = _ratio(device.memory_mib) if device.memory_mib else "-"
        usage = (memory, _ratio(device.cores), _ratio(device.slots))
        rows.add_row(str(device.index), plain(device.id or "-"), _fullness(device), *usage, ", ".join(device.pods))
    return rows


def _fullness(device: "DeviceView") -> Text:
    if not device.usable:
        return Text("  x", style="red")
    if not device.slots.used:
        return Text("  .", style="dim")
    return Text(f"{100 * device.fullness:3.0f}", style="green" if device.fullness >= 1 else "yellow")


def _ratio(usage: "Usage", unit: int = 1) -> str:
    return "/".join(f"{amount / unit:,.1f}".removesuffix(".0") for amount in (usage.used, usage.total))
