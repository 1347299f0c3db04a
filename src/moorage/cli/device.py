"""`moorage device`"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from moorage.cli import names
from moorage.cli.answers import Question
from moorage.cli.options import Context, ExitCode, Format, Kubeconfig, Output, Watch
from moorage.cli.output import plain, table
from moorage.cli.targets import read_target

if TYPE_CHECKING:
    from moorage.cli.device_orders import Listing
    from moorage.kube.client import Client

device = typer.Typer(no_args_is_help=True, help="Show devices' health, and take them out of service or put them back.")

# Each verb's help, and what it says when it is done.
_VERBS = {
    "cordon": ("Give a device no new work.", "is cordoned. Once its agent has seen this, it takes no new work."),
    "uncordon": ("Undo cordon or drain.", "is not cordoned. It takes work again, unless a fault keeps it out."),
    "drain": (
        "Cordon a device and evict its pods.",
        "is to be drained. Its pods are evicted as their disruption budgets and the cluster's brake allow.",
    ),
    "reset": (
        "Ask the node's agent to reset a device.",
        "is to be reset, if resets are enabled on the node. Its agent withdraws it and the devices that reset with "
        "it, and waits until they are idle and the cluster's brake allows.",
    ),
    "clear": (
        "Lift a device's quarantine and forget its past faults.",
        "is to be cleared. Its agent lifts any quarantine; a fault that still stands takes it out again.",
    ),
}


@device.command("list")
def list_devices(
    node: Annotated[
        str | None, typer.Argument(help="Only this node's, with its history.", autocompletion=names.nodes)
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also the devices that have nothing to tell.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = Format.TEXT,
    watch: Watch = False,
    exit_code: ExitCode = False,
) -> None:
    """Show the devices that have a fault, or are out of service."""
    from moorage.cli.device_orders import survey
    from moorage.model.health import Phase

    name = None if node is None else read_target([node], "node").name

    async def ask(client: "Client") -> "Listing":
        return await survey(client, name, everything=everything)

    def is_bad_news(listing: "Listing") -> bool:
        return bool(listing.problems) or any(row.phase is not Phase.IN_SERVICE for row in listing.devices)

    Question(ask, _show, is_bad_news).answer(kubeconfig, context, output, watch=watch, exit_code=exit_code)


def _show(out: Console, listing: "Listing") -> None:
    devices = table("NODE", "INDEX", "DEVICE", "PHASE", "FAULTS", "ORDERS", "REASON")
    for row in listing.devices:
        faults = ", ".join(f"{fault.code} ({fault.level})" for fault in row.faults)
        index = "" if row.index is None else str(row.index)
        cells = (row.node, index, row.id, row.phase, faults, ", ".join(row.orders), row.reason)
        devices.add_row(*(plain(cell) or "-" for cell in cells))
    out.print(devices if listing.devices else "No device has anything to tell.")
    if listing.history:
        history = table("TIME", "DEVICE", "EVENT", "MESSAGE")
        for past in listing.history:
            history.add_row(_time(past.at), plain(past.device) or "-", plain(past.kind), plain(past.text))
        out.print("", history, sep="\n")
    for problem in listing.problems:
        out.print(plain(f"Warning: {problem}"))


def _time(seconds: float) -> str:
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
    except (OverflowError, OSError, ValueError):
        return "?"


def _add_command(verb: str) -> None:
    @device.command(verb, help=_VERBS[verb][0])
    def command(
        node: Annotated[str, typer.Argument(help="The node's name.", autocompletion=names.nodes)],
        which: Annotated[str, typer.Argument(metavar="DEVICE", help="The device's id or index.")],
        reason: Annotated[str, typer.Option(help="Shown with the device, and in its history.")] = "",
        kubeconfig: Kubeconfig = None,
        context: Context = None,
        output: Output = Format.TEXT,
        exit_code: ExitCode = False,
    ) -> None:
        from moorage.cli.device_orders import give_order

        name = read_target([node], "node").name

        async def give(client: "Client") -> dict[str, str]:
            return {"node": name, "id": await give_order(client, name, which, verb, reason), "order": verb}

        def show(out: Console, given: dict[str, str]) -> None:
            out.print(plain(f"{given['id']} on {name} {_VERBS[verb][1]}"))
            out.print(plain(f"Follow it with: moorage device list {name}"))

        Question(give, show, lambda _given: False).answer(kubeconfig, context, output, watch=False, exit_code=exit_code)


for _verb in _VERBS:
    _add_command(_verb)
