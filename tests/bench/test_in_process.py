"""The benchmarks that need no API server, at toy sizes, and the leaks that one of them looks for."""

from collections import deque
from types import MethodType

import pytest

from bench import growth, lifetimes, stalls
from bench.memory_api import MemoryApi
from bench.stage import perform
from bench.stage_objects import pod
from bench.suite import Sizes, Suite
from bench.workload import Job
from moorage.kube.clock import SystemClock
from moorage.kube.resources import PODS


def texts_within(root):
    """Every string that Moorage's own objects and their containers lead to."""
    seen, pending = {}, [root]
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list | tuple | set | frozenset | deque):
            pending += item
        elif isinstance(item, MethodType):
            pending.append(item.__self__)
        elif type(item).__module__.startswith("moorage.") and not isinstance(item, type):
            names = (*getattr(item, "__dict__", ()), *getattr(item, "__slots__", ()))
            pending += [getattr(item, name, None) for name in names]


@pytest.mark.lengthy
def test_the_scheduler_remembers_no_pod_that_has_long_gone(monkeypatch):
    async def play(stage):
        turnover, uids, put = lifetimes.Turnover(stage), set(), stage.api.put

        def put_and_note(resource, manifest):
            put(resource, manifest)
            uids.update([manifest["metadata"]["uid"]] if resource is PODS else [])

        await stage.start()
        with monkeypatch.context() as patch:
            patch.setattr(stage.api, "put", put_and_note)
            await turnover.run_until(1200)
        assert len(uids.intersection(texts_within(stage.scheduler))) > 100
        await turnover.drain()
        await turnover.run_until(1500)  # Snapshots of the ledger last until they are next made.
        assert (turnover.tally.gangs > 0, stage.api.faults) == (True, [])
        assert uids.intersection(texts_within(stage.scheduler)) == set()

    perform(play, lifetimes.SETTINGS)


def test_the_simulated_server_notices_an_overcommitted_device():
    api = MemoryApi(SystemClock())
    grant = '{"containers":{"main":[{"id":"GPU-a","memoryMiB":50000,"cores":0}]}}'
    for name in "abc":
        api.put(PODS, pod(Job(name), "default", annotations={"moorage.dev/grant": grant}))
        api.remove(PODS, "a", "default")
    assert api.faults == ["GPU-a gave out 100000 of its 81920 MiB"]


@pytest.mark.lengthy
@pytest.mark.parametrize(("benchmark", "targets"), [(growth, 6), (lifetimes, 1), (stalls, 22)])
def test_a_toy_run_passes_its_audit(benchmark, targets):
    findings = benchmark.run(Suite(Sizes(growth_nodes=1000, pod_lifetimes=500, stall_nodes=32)))
    assert (findings.faults, sum(bool(figure.target) for figure in findings.figures)) == ([], targets)
    assert all(figure.value >= 0 for figure in findings.figures)
