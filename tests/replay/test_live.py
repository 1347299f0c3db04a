"""A real API server and scheduler. The nodes are simulated."""

import os
import signal

import pytest

from moorage.model.requests import Policy
from moorage.replay.arrivals import arrivals
from moorage.replay.generated import generate_trace
from moorage.replay.live import LiveReplay, replay_live
from moorage.replay.offline import replay_offline
from moorage.replay.trace import capacity_of
from moorage.sandbox.processes import ProcessFailed
from tests.support.traces import assert_sound, node, pod


async def test_real_pods_go_where_the_offline_replay_puts_them(binaries):
    nodes, trace = generate_trace(seed=2, node_count=12, pod_count=100)
    # Names that Kubernetes refuses, and more pods than its usual limits allow on one node and one device.
    odd = node("Rack 1/É", model="Odd, 16 GB")
    crowd = [pod(f"Tiny #{number}", 1, 1, cpu=0, memory=0, models={odd.model}) for number in range(120)]
    nodes, pods = [*nodes, odd], crowd + arrivals(trace, capacity_of(nodes), load=1.3, seed=2)
    ticks = []

    # Prices depend on how many arrivals the scheduler has seen by then, so only a policy that does not learn repeats.
    result = await replay_live(binaries, nodes, pods, Policy.BINPACK, on_settled=lambda: ticks.append(1))

    assert len(crowd) < result.placed < len(pods) == len(ticks)
    assert_sound(nodes, pods, result.placements)
    assert result.placements == replay_offline(nodes, pods, Policy.BINPACK).placements


FAULTS = {
    "it stalls": (signal.SIGSTOP, "has decided nothing for 2 seconds, with 0 of 1 pods settled and 'first' next"),
    "it dies": (signal.SIGKILL, "was killed by signal 9"),
}


@pytest.mark.parametrize(("fault", "message"), FAULTS.values(), ids=list(FAULTS))
async def test_a_failed_scheduler_is_reported_with_its_log(binaries, fault, message):
    replay = LiveReplay([node("n")], [pod("first")], on_settled=lambda: None)
    async with replay.sandbox(binaries, Policy.BINPACK) as box:
        os.kill(box.scheduler.pid, fault)
        with pytest.raises(ProcessFailed, match=f"moorage-scheduler {message}. Its log ends:"):
            await replay.run(box, patience_seconds=2)
