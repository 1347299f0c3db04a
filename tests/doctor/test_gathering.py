"""Gathering for services that are run by hand, from the simulated API server on virtual time."""

import asyncio
from datetime import timedelta

import pytest

from moorage.doctor.examine import examine
from moorage.doctor.findings import Status
from moorage.doctor.gather import Given, gather
from moorage.doctor.objects import DEPLOYMENTS
from moorage.kube.client import Client
from moorage.kube.errors import Unreachable
from moorage.kube.resources import GANGS, INSTANCES, LEASES
from moorage.kube.reviews import ACCESS_REVIEWS
from tests.doctor import clinic
from tests.support.manifests import pod
from tests.support.world import simulated


async def outcomes(world, **given):
    report = examine(await gather(Client(world.api.transport("doctor"), world.clock), Given(**given)))
    return {check.name: check for check in report.checks}


def renew(world, *, behind_seconds, namespace="kube-system"):
    time = (world.clock.now() - timedelta(seconds=behind_seconds)).isoformat()
    spec = {"holderIdentity": "a", "leaseDurationSeconds": 15, "renewTime": time}
    world.api.put(LEASES, {"metadata": {"name": "moorage-scheduler", "namespace": namespace}, "spec": spec})


@simulated
async def test_a_real_scheduler_is_seen_to_lead_and_then_to_have_died(world):
    world.add(clinic.node(), pod("a", 1, 4000))
    replica = await world.start()
    checks = await outcomes(world, agent_settings="handoff: cdi")
    assert {checks[name].status for name in ("scheduler", "grants", "commitments", "handoff")} == {Status.PASSED}
    assert (checks["rights"].status, checks["assembler"].status) == (Status.NOT_CHECKED, Status.NOT_USED)
    await replica.kill()
    await world.clock.sleep(20)
    assert [finding.code for finding in (await outcomes(world))["scheduler"].findings] == ["lease-stale"]


@simulated
async def test_a_leader_whose_clock_is_an_hour_behind_is_not_called_stale(world):
    renew(world, behind_seconds=3600, namespace="ops")
    asking = asyncio.create_task(outcomes(world, lease_namespace="ops"))
    await world.clock.sleep(2)
    renew(world, behind_seconds=3600, namespace="ops")
    assert (await asking)["scheduler"].status is Status.PASSED


@simulated
async def test_a_deployments_flags_name_its_lease(world):
    renew(world, behind_seconds=1, namespace="ops")
    world.api.missing.add(ACCESS_REVIEWS)  # The simulated server makes none.
    container = {"name": "main", "command": ["moorage", "scheduler"], "args": ["--lease-namespace", "ops"]}
    metadata = {"name": "any", "labels": clinic.labels_of("scheduler")}
    world.api.put(DEPLOYMENTS, {"metadata": metadata, "spec": {"template": {"spec": {"containers": [container]}}}})
    assert (await outcomes(world))["scheduler"].status is Status.PASSED


@simulated
async def test_a_cluster_with_nothing_installed_is_examined_to_the_end(world):
    world.api.missing |= {GANGS, INSTANCES}
    checks = await outcomes(world)
    assert [name for name, check in checks.items() if check.status is Status.FAILED] == ["crds", "scheduler"]
    assert world.writes() == []


@simulated
async def test_an_api_server_that_cannot_be_reached_is_an_error(world):
    wire = world.api.transport("doctor")
    wire.partition()
    with pytest.raises(Unreachable):
        await gather(Client(wire, world.clock), Given())
