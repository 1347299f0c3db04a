import pytest
from msgspec.structs import replace

from moorage.assembly.peers import MAX_PEERS, Peers
from moorage.assembly.starts import start_for
from moorage.model.instances import Engine, Parallel, Role
from tests.support.assemblies import KEY, SINGLE, assembly_of, spec_of

SPEC = spec_of(2, data=4, tensor=2)
OTHER = ("default", "other")


def told(peers, spec=SPEC, node_rank=0, key=KEY):
    return [p.environment["MOORAGE_PEERS"] for p in start_for(assembly_of(spec), node_rank, peers, key).processes]


def offering(spec, key=OTHER, prefix="198.51.100.", **how):
    peers = Peers()
    peers.offer(key, assembly_of(spec, prefix=prefix, **how))
    return peers


def test_each_endpoint_is_told_of_the_one_in_its_position():
    assert told(offering(replace(SPEC, port=9000)), node_rank=1) == ["198.51.100.2:9000", "198.51.100.2:9001"]


def test_followers_have_peers_too():
    spec = spec_of(2, tensor=2)
    assert told(offering(spec, prefix="2001:db8::"), spec, node_rank=1) == ["[2001:db8::2]:8000"]


STRANGERS = {
    "model": offering(replace(SPEC, model="huge")),
    "revision": offering(replace(SPEC, revision="v2")),
    "role": offering(replace(SPEC, role=Role.DECODE)),
    "engine": offering(replace(SPEC, engine=Engine.VLLM)),
    "split of a replica": offering(replace(SPEC, parallel=Parallel(data=4, pipeline=2))),
    "number of pods": offering(replace(SPEC, pods=4)),
    "kind of endpoints": offering(replace(SPEC, endpoints=SINGLE)),
    "make of device": offering(SPEC, vendor="ascend"),
    "namespace": offering(SPEC, ("theirs", "other")),
}


@pytest.mark.parametrize("peers", STRANGERS.values(), ids=list(STRANGERS))
def test_an_instance_that_differs_is_no_peer(peers):
    assert told(peers) == ["", ""]


def test_an_option_that_moves_weights_sets_instances_apart():
    spec = spec_of(data=2, endpoints=SINGLE, engine=Engine.SGLANG)
    assert told(offering(replace(spec, engine_options={"masterPort": "7000"})), spec) == ["198.51.100.1:8000"]
    assert told(offering(replace(spec, engine_options={"dpAttention": "on"})), spec) == [""]


def test_an_instance_is_not_its_own_peer():
    assert told(offering(SPEC, KEY)) == ["", ""]


def test_only_the_latest_offer_stands_and_only_until_it_is_withdrawn():
    peers, newer = offering(SPEC), replace(SPEC, revision="v2")
    peers.offer(OTHER, assembly_of(newer, prefix="203.0.113."))
    assert (told(peers)[0], told(peers, newer)[0]) == ("", "203.0.113.1:8000")
    peers.withdraw(OTHER)
    peers.withdraw(OTHER)
    assert told(peers, newer) == ["", ""]


def test_newcomers_are_told_of_a_few_peers_and_not_all_the_same():
    peers = Peers()
    for at in reversed(range(10, 40)):
        peers.offer(("default", f"i{at}"), assembly_of(SPEC, prefix=f"2001:db8::{at}:"))
    for name, first in (("a", 10), ("i19x", 20)):
        expected = ",".join(f"[2001:db8::{at}:1]:8000" for at in range(first, first + MAX_PEERS))
        assert told(peers, key=("default", name))[0] == expected
