"""The simulated machines, as the platform lists them and the scheduler fills them."""

import pytest
from msgspec.structs import replace

from moorage.agent.nvidia import NvidiaPlatform, NvidiaSettings
from moorage.agent.platform import Host, Sharing
from moorage.dialects.native import write_inventory
from moorage.drivers.fleets.nvidia import MACHINES
from tests.support.manifests import INVENTORY, node, pod
from tests.support.world import simulated


def node_of(machine):
    survey, platform = MACHINES[machine]("n", 0), NvidiaPlatform(NvidiaSettings(), Host())
    listings = [listing for found in survey.devices for listing in platform.listings(survey, found, Sharing(), ())]
    records = [replace(each.record, partitioning=each.record.id if each.partitioning else "") for each in listings]
    cuts = {each.record.id: each.partitioning for each in listings if each.partitioning}
    manifest = node("n", len(records))
    manifest["metadata"]["annotations"][INVENTORY] = write_inventory(records, survey.links, partitionings=cuts)
    return manifest


@pytest.mark.parametrize(("machine", "gpus", "mib"), [("h100", 8, 81920), ("a100", 4, 40960), ("l4", 2, 23034)])
@simulated
async def test_one_pod_can_take_a_whole_machine(world, machine, gpus, mib):
    world.add(node_of(machine), pod("p", gpus, cores=100))
    await world.start()
    await world.pass_time()
    assert sorted(world.shares_of("p")["main"]) == [(f"GPU-n-{index}", mib, 100) for index in range(gpus)]


@simulated
async def test_each_mig_gpu_takes_seven_of_its_smallest_instances(world):
    world.add(node_of("a100-mig"), *(pod(f"p{number:02}", 1, 4000) for number in range(29)))
    await world.start()
    await world.pass_time()
    assert len(world.placements()) == 28
