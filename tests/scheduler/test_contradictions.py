"""What `status` says of a device whose pods' records cannot all be true."""

from moorage.kube.client import Client
from moorage.model.devices import Share
from moorage.scheduler.overview import overview
from moorage.scheduler.settings import Settings
from moorage.scheduler.snapshot import take_snapshot
from tests.placement.builds import MIG, card, engine_of, holding
from tests.support.world import simulated


@simulated
async def test_status_lists_the_device_as_a_fault_and_as_unusable(world):
    snapshot = await take_snapshot(Client(world.api.transport("user"), world.clock), Settings())
    snapshot.cluster.ledger.set_node(engine_of(card("A", **MIG), card("B", **MIG)).ledger.nodes["n"].node)
    snapshot.cluster.ledger.book("stray", holding(Share("A", 500, 0)))
    view = overview(snapshot)
    [fault] = view.faults
    assert fault.startswith("device A on node n is unusable: it is shared only by partition, but a tenant has none")
    assert [device.usable for device in view.nodes[0].devices] == [False, True]
