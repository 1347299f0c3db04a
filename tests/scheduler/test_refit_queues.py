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
