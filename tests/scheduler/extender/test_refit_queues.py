"""/refit and the limits of queues, on virtual time."""

import pytest

from moorage.dialects.extender import RefitCall
from moorage.kube.resources import PODS
from moorage.model.errors import InvalidInput
from moorage.scheduler.extender.refit import refit
from tests.hami.fleet import card, placed, served_node
from tests.support import queues
from tests.support.device_plugins import NVIDIA
from tests.support.manifests import container
from tests.support.world import simulated


@simulated
async def test_a_pod_in_a_full_queue_moves_only_to_a_card_of_which_it_takes_no_more(world):
    queues.put(world, queues.queue("team", limit=0.5, model="NVIDIA Z1"))
    listed, labels = "A,NVIDIA,8000,0:;", {queues.LABEL: "team"}
    pod = placed("p", "n", listed, container("main", 1, 8000), annotations={NVIDIA.work_list: listed}, labels=labels)
    world.add(served_node("n", card("A"), card("alike"), card("small", devmem=8000)), pod | {"status": {}})
    term, uid = (await world.start()).term, world.api.get(PODS, "p")["metadata"]["uid"]

    def move_to(id):
        return refit(term, RefitCall("default", "p", uid, "n", 0, "main", "NVIDIA", [id]))

    with pytest.raises(InvalidInput, match="exceeding the limit of the queue team"):
        await move_to("small")
    assert [share.device for share in (await move_to("alike")).shares] == ["alike"]


@simulated
async def test_refits_that_the_watch_has_yet_to_show_cannot_pass_a_limit_together(world):
    queues.put(world, queues.queue("team", limit=1.5, model="NVIDIA Z1"))
    world.add(served_node("n", card("A"), card("small-p", devmem=8000), card("small-q", devmem=8000)))
    listed, labels = "A,NVIDIA,8000,0:;", {queues.LABEL: "team"}
    for name in "pq":
        fields = {"annotations": {NVIDIA.work_list: listed}, "labels": labels}
        world.add(placed(name, "n", listed, container("main", 1, 8000), **fields) | {"status": {}})
    leader = await world.start()
    leader.wire.hold(PODS)

    def move(name):
        uid = world.api.get(PODS, name)["metadata"]["uid"]
        return refit(leader.term, RefitCall("default", name, uid, "n", 0, "main", "NVIDIA", [f"small-{name}"]))

    await move("p")
    with pytest.raises(InvalidInput, match="exceeding the limit of the queue team"):
        await move("q")
