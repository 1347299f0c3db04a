"""The long run: `make fuzz`."""

import argparse
import secrets
import sys
import traceback

from tests.fuzz.target import Stuck, fuzz
from tests.fuzz.targets import TARGETS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description="Feed damaged input to each parser.")
    parser.add_argument("targets", nargs="*", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a new one")
    parser.add_argument("--examples", type=int, default=2000, help="for each target")
    flags = parser.parse_args()
    if unknown := set(flags.targets) - TARGETS.keys():
        parser.error(f"there is no target {min(unknown)}. --help lists them")
    failures = 0
    for name in flags.targets or TARGETS:
        try:
            verdicts = fuzz(TARGETS[name], seed=flags.seed, examples=flags.examples)
        except (Exception, Stuck):
            traceback.print_exc()
            print(f'{name:20} FAILED: make fuzz ARGS="{name} --seed {flags.seed} --examples {flags.examples}"')
            failures += 1
        else:
            print(f"{name:20} {verdicts[True]:7,} accepted {verdicts[False]:7,} refused", flush=True)
    return int(failures > 0)


sys.exit(main())
