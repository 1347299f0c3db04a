"""`make simulate`: play many seeds, go on past failures, and say what happened in them."""

import argparse
import multiprocessing
import os
import sys
import time
import warnings
from collections import Counter
from functools import partial

from tests.simulation import history
from tests.simulation.aims import AIMS
from tests.simulation.parts import PARTS
from tests.simulation.planted import PLANTED
from tests.simulation.run import simulate

_SEEDS_PER_NOTE = 250


def _seeds(text):
    first, _, last = text.partition("-")
    if not (first.isdecimal() and (last or first).isdecimal() and int(first) <= int(last or first)):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a seed nor a range such as 0-999")
    return range(int(first), int(last or first) + 1)


def _arguments():
    parser = argparse.ArgumentParser(prog="make simulate", description=__doc__)
    parser.add_argument("--seeds", type=_seeds, default="0-199", help="one seed, or a range (default: %(default)s)")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="default: one for each core")
    parser.add_argument("--verbose", action="store_true", help="print each run's history and the services' logs")
    parser.add_argument("--digests", action="store_true", help="print a digest of each run's history")
    focus = parser.add_mutually_exclusive_group()
    focus.add_argument("--aim", choices=AIMS, help="spend each run on one part of the product")
    focus.add_argument(
        "--plant", choices=PLANTED, metavar="BUG", help="patch a bug in, and aim the runs at it: %(choices)s"
    )
    return parser.parse_args()


def _play(arguments, seed):
    began, logs = time.process_time(), [] if arguments.verbose else None
    if arguments.plant:
        run, focus = PLANTED[arguments.plant].simulate(seed, logs), f" --plant {arguments.plant}"
    elif arguments.aim:
        run, focus = simulate(seed, PARTS, logs, AIMS[arguments.aim](seed)), f" --aim {arguments.aim}"
    else:
        run, focus = simulate(seed, PARTS, logs), ""
    report = list(history.lines(run.history, logs)) if arguments.verbose else []
    if arguments.digests:
        report.append(f"seed {seed}: digest {run.digest()}")
    if run.problem:
        report.append(f"seed {seed}: {run.problem.check}: {run.problem.detail}")
        report.append(f'  replay: make simulate ARGS="--seeds {seed}{focus} --verbose"')
    return report, run.problem, run.totals, time.process_time() - began


def _outcomes(arguments):
    play, processes = partial(_play, arguments), min(arguments.processes, len(arguments.seeds))
    if processes <= 1:
        yield from map(play, arguments.seeds)
        return
    with multiprocessing.Pool(processes) as pool:
        yield from pool.imap(play, arguments.seeds, chunksize=4)


def main():
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # A killed process leaves some.
    arguments, totals, failures, cpu_seconds = _arguments(), Counter(), Counter(), 0.0
    for played, (report, problem, counts, seconds) in enumerate(_outcomes(arguments), 1):
        if report:
            print("\n".join(report), flush=True)
        totals += counts
        failures.update([problem.check] if problem else [])
        cpu_seconds += seconds
        if played % _SEEDS_PER_NOTE == 0:
            print(f"{played:,} seeds so far, {failures.total():,} with a violation", flush=True)
    for what, count in sorted(totals.items()):
        print(f"{count:12,}  {what}")
    seeds = len(arguments.seeds)
    print(f"{seeds:,} seeds, {cpu_seconds / seeds:.3f} s of CPU each, {failures.total():,} with a violation")
    for check, count in failures.most_common():
        print(f"{count:12,}  {check}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
