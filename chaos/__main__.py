"""`python -m chaos`"""

import faulthandler
import logging
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from chaos import report
from chaos.run import NODES_PER_RACK, SPARE_SECONDS, Plan, run_chaos
from moorage.cli.sandbox import BinariesDirectory
from moorage.model.errors import MoorageError
from moorage.sandbox.binaries import find_binaries
from moorage.sandbox.tasks import run_interruptibly

_CLEAN_UP_SECONDS = 60


def chaos(
    *,
    minutes: Annotated[int, typer.Option(min=0, max=1440, help="Of disturbances. With 0, each comes once.")] = 3,
    seed: Annotated[int, typer.Option(help="It draws the workload and the disturbances.")] = 1,
    racks: Annotated[int, typer.Option(min=6, max=100, help=f"Each has {NODES_PER_RACK} simulated nodes.")] = 15,
    leader_elect: Annotated[bool, typer.Option(help="Without it both schedulers lead, and the run must fail.")] = True,
    keep_logs: Annotated[bool, typer.Option("--keep-logs", help="Even if the run passes.")] = False,
    binaries: BinariesDirectory = None,
) -> None:
    """Disturb Moorage on a real control plane while an auditor watches. Exits with 1 on a violation."""
    plan, programs = (
        Plan(seed=seed, seconds=60 * minutes, racks=racks, leader_elect=leader_elect),
        find_binaries(binaries),
    )
    logs = Path(tempfile.mkdtemp(prefix="moorage-chaos-")).absolute()
    print(f"Seed {seed}. Logs: {logs}", flush=True)
    _start_logging(logs / "chaos.log")
    # This ends even a process whose event loop is stuck, and the children cannot outlive it.
    faulthandler.dump_traceback_later(plan.seconds + SPARE_SECONDS + _CLEAN_UP_SECONDS, exit=True)

    async def run() -> None:
        outcome = await run_chaos(plan, programs, logs)
        print("", *report.lines(outcome), sep="\n")
        if outcome.failures():
            raise MoorageError(f"seed {seed} failed. The logs are in {logs}.")

    if interruption := run_interruptibly(run()):
        raise typer.Exit(128 + interruption)
    if not keep_logs:
        shutil.rmtree(logs)


def _start_logging(path: Path) -> None:
    """The terminal gets the story, and the file also every event and the simulated nodes' troubles."""
    journal, terminal = logging.FileHandler(path), logging.StreamHandler(sys.stdout)
    logging.basicConfig(handlers=[journal], format="%(asctime)s %(name)s %(message)s")
    terminal.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    terminal.setLevel(logging.INFO)
    logging.getLogger("chaos").setLevel(logging.DEBUG)
    logging.getLogger("chaos").addHandler(terminal)


def main() -> None:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(chaos)
    try:
        app(prog_name="python -m chaos")
    except MoorageError as error:
        sys.exit(f"chaos: {error}")


if __name__ == "__main__":
    main()
