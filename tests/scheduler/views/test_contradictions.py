"""What `status` says of a device whose pods' records cannot all be true."""

import json

from moorage.kube.client import Client
from moorage.scheduler.settings import Settings
from moorage.scheduler.views.overview import overview
from moorage.scheduler.views.snapshot import take_snapshot
from tests.support.hami import REGISTER, hami_node
from tests.support.manifests import grant, pod
from tests.support.world import simulated


@simulated
async def test_status_lists_the_device_as_a_fault_and_as_unusable(world):
    node = hami_node("n", 2)
    profile = {"name": "1g.5gb", "memoryMB": 4864, "core": 15, "sliceCount": 1, "placements": [{"start": 0, "size": 1}]}
    cards = [
        card | {"mode": "mig", "migProfiles": [profile]}
        for card in json.loads(node["metadata"]["annotations"][REGISTER])
    ]
    node["metadata"]["annotations"][REGISTER] = json.dumps(cards)
    world.add(node, pod("stray", 1, 500, nodeName="n", annotations=grant(main=[("n-gpu0", 500, 0)])))
    view = overview(await take_snapshot(Client(world.api.transport("user"), world.clock), Settings()))
    [fault] = view.faults
    assert fault.startswith(
        "device n-gpu0 on node n is unusable: it is shared only by partition, but a tenant has none"
    )
    assert [device.usable for device in view.nodes[0].devices] == [False, True]
