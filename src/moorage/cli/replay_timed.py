"""`moorage replay` over time."""

from collections.abc import Iterable
from dataclasses import replace

from moorage.cli.options import Format
from moorage.cli.output import console, print_json_as, warn
from moorage.cli.progress import progress_bar
from moorage.model.requests import Policy
from moorage.replay.timed import report
from moorage.replay.timed.capture import Capture
from moorage.replay.timed.measures import measure
from moorage.replay.timed.simulation import simulate
from moorage.replay.timed.staging import Wishes, stage
from moorage.replay.trace import SkippedRow
from moorage.scheduler.settings import Settings


def replay_timed(
    wishes: Wishes, capture: Capture | None, settings: Settings, policies: Iterable[Policy], output: Format
) -> list[SkippedRow]:
    """Print the report, and return the rows that it leaves out."""
    scenario, skipped = stage(wishes, capture, settings, warn)
    results = {}
    for policy in policies:
        with progress_bar(policy, len(scenario.jobs)) as advance:
            history = simulate(scenario, replace(settings, policy=policy), advance)
        results[policy] = measure(history)
    if refusals := [life.refusal for life in history.lives if life.refusal and not life.stays]:
        warn(f"{len(refusals):,} of the pods could not start, whatever the room. The first reason: {refusals[0]}")
    if output is not Format.TEXT:
        print_json_as(report.as_json(results, nodes=len(scenario.nodes), seed=wishes.seed, skipped=skipped), output)
    else:
        report.print_text(console(), results, nodes=len(scenario.nodes), seed=wishes.seed)
    return skipped
