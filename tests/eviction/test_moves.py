import random

import pytest

from moorage.eviction.moves.trial import Failure, Moves
from moorage.placement.fit import fit
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import tightest
from moorage.placement.steps import finish
from moorage.scheduler.advice.moves import advise
from moorage.scheduler.defrag.proposals import Proposer
from moorage.scheduler.state.cluster import Cluster
from tests.support.audit import overcommitments
from tests.support.gangs import HOST, IN_ONE_RACK, gang, rack
from tests.support.manifests import as_node, as_pod, grant, node, pod
from tests.support.moves import replica, running

APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "loud"}}}
        ]
    }
}
LOUD = {"app": "loud"}


def look(*manifests):
    """A cluster, the work that waits in it, and its pods."""
    cluster, pods = Cluster(Ledger(), ["moorage"]), {}
    cluster.keeper.set_can_save(True)
    for manifest in manifests:
        if "containers" in manifest["spec"]:
            cluster.apply_pod(pods.setdefault(manifest["metadata"]["name"], as_pod(manifest)))
        else:
            cluster.apply_node(as_node(manifest))
    cluster.keeper.tidy()
    return cluster, cluster.pending.get("new") or cluster.keeper.gangs["default", "new"], pods


def search(*manifests, max_moves=8):
    cluster, work, pods = look(*manifests)
    before, proposer = dict(cluster.ledger.bookings), Proposer(cluster, pods)
    found = finish(proposer.search(work, proposer.terms(max_moves)))
    assert cluster.ledger.bookings == before
    if isinstance(found, Failure):
        return found.text
    spec = proposer.spec_of(work, found)
    assert isinstance(proposer.check(spec), Moves)
    return {move.name: (move.to, *move.devices) for move in spec.moves}


def blocked_by(blocker, *others):
    """Node a would take the newcomer but for one pod, for which b has room."""
    return [node("a", 2), node("b", 2), running("fixed", "b", [0], movable=False), blocker, *others, pod("new", 2)]


def ownerless(manifest):
    del manifest["metadata"]["ownerReferences"]
    return manifest


NONE = "no node would have room if all the pods that allow it were moved"
IN_A_GANG = {"labels": {"moorage.dev/gang": "g"}, "annotations": {"moorage.dev/gang-size": "1"}}
CASES = {
    "one pod makes way": (blocked_by(running("x", "a", [0])), {"x": ("b", 1)}),
    "a pod that does not allow it stays": (blocked_by(running("x", "a", [0], movable=False)), NONE),
    "a pod with no controller stays": (blocked_by(ownerless(running("x", "a", [0]))), NONE),
    "another scheduler's pod stays": (blocked_by(running("x", "a", [0], schedulerName="other")), NONE),
    "a gang's member stays": (blocked_by(running("x", "a", [0], **IN_A_GANG)), NONE),
    "a destination obeys the pod's node selector": (
        blocked_by(running("x", "a", [0], nodeSelector={HOST: "a"})),
        "there is no room for pod default/x to go to",
    ),
    "a destination obeys the pod's anti-affinity": (
        blocked_by(running("x", "a", [0], affinity=APART), pod("loud", nodeName="b", labels=LOUD)),
        "there is no room for pod default/x to go to",
    ),
    "nothing moves if one of two has nowhere to go": (
        blocked_by(running("x", "a", [0]), running("y", "a", [1])),
        "there is no room for pod default/y to go to",
    ),
    "another device of the same node will do": (
        [node("a", 2), running("x", "a", [0], 4000), running("y", "a", [1], 9000, movable=False), pod("new", 1)],
        {"x": ("a", 1)},
    ),
    "the node with the fewest pods is cleared": (
        [
            *(node("a", 2), node("b", 2), pod("new", 2)),
            *(running("x", "a", [0], 100), running("y", "a", [0], 100), running("z", "b", [0], 15900)),
        ],
        {"z": ("a", 1)},
    ),
    "a gap is filled before an idle device is opened": (
        blocked_by(running("x", "a", [0], 4000), node("c"), running("y", "c", [0], 11000, movable=False)),
        {"x": ("c", 0)},
    ),
    "only the share that is in the way moves": (
        [
            *(node("a"), node("b"), running("fixed", "b", [0], 9000, movable=False), pod("new", 1, 12000)),
            *(running("x", "a", [0], 6000), running("y", "a", [0], 2000)),
        ],
        {"x": ("b", 0)},
    ),
    "a pod with no device moves for its CPU": (
        [node("a", cpu=8), node("b", 0), replica("x", None, cpu=6, nodeName="a"), pod("new", 1, cpu=4)],
        {"x": ("b",)},
    ),
    "a pod that the newcomer avoids moves": (
        [node("a"), node("b", 0), replica("x", None, nodeName="a", labels=LOUD), pod("new", 1, affinity=APART)],
        {"x": ("b",)},
    ),
    "a gang's nodes are cleared in one rack": (
        [
            *(*rack("r1", 2, 2), *rack("r2", 2, 2), running("fixed", "r1-n0", [0], movable=False)),
            *(running("x", "r2-n0", [0]), *gang("new", 2, 2, topology=IN_ONE_RACK)),
        ],
        {"x": ("r1-n0", 1)},
    ),
    "nothing moves for part of a gang": (blocked_by(running("x", "a", [0]))[:-1] + gang("new", 2, 2), NONE),
}


@pytest.mark.parametrize(("manifests", "expected"), CASES.values(), ids=list(CASES))
def test_search(manifests, expected):
    assert search(*manifests) == expected


def test_a_plan_beyond_the_limit_says_how_many_moves_it_takes():
    manifests = blocked_by(running("x", "a", [0], 100), running("y", "a", [1], 100))
    assert search(*manifests, max_moves=1) == "it takes 2 moves, and the limit is 1"


@pytest.mark.parametrize(("movable", "saying"), [(True, "`moorage defrag new -n default`"), (False, "annotation")])
def test_advice_names_the_pods_that_would_move_or_would_have_to_allow_it(movable, saying):
    advice = advise(*look(*blocked_by(running("x", "a", [0], movable=movable))))
    assert (advice.kind, advice.pods) == ("move", ("default/x",))
    assert saying in advice.text


def crowded(rng):
    sizes = {f"n{index}": rng.choice([2, 4]) for index in range(rng.randint(2, 5))}
    nodes = [node(name, size, cpu=16) for name, size in sizes.items()]
    pods = []
    for index in range(3 * len(nodes)):
        where = rng.choice(list(sizes))
        mib, cpu = rng.choice([2000, 5000, 9000, None]), rng.randint(1, 4)
        new = running(f"p{index}", where, [rng.randrange(sizes[where])], mib, cpu=cpu, movable=rng.random() < 0.8)
        if not overcommitments(nodes, [*pods, new]):
            pods.append(new)
    return nodes, pods


def bound(manifest, booking):
    held = [(share.device, share.memory_mib, share.cores) for share in booking.grants[0].shares]
    metadata = manifest["metadata"] | {"annotations": grant(main=held)}
    return manifest | {"metadata": metadata, "spec": manifest["spec"] | {"nodeName": booking.node}}


def test_every_plan_lets_all_fit_and_moves_only_pods_that_allow_it():
    plans = 0
    for seed in range(200):
        rng = random.Random(seed)
        nodes, pods = crowded(rng)
        size = rng.choice([1, 1, 2])
        wanted = gang("new", 2, rng.choice([2, 3]), cpu=4) if size > 1 else [pod("new", rng.choice([2, 3, 4]), cpu=8)]
        cluster, work, manifests = look(*nodes, *pods, *wanted)
        proposer = Proposer(cluster, manifests)
        if isinstance(found := finish(proposer.search(work, proposer.terms())), Failure):
            continue
        plans += 1
        after = {manifest["metadata"]["name"]: manifest for manifest in pods}
        for move in found.moves:
            assert "moorage.dev/movable" in after[move.pod.name]["metadata"]["annotations"], seed
            after[move.pod.name] = bound(after[move.pod.name], move.destination)
        placed = [bound(*pair) for pair in zip(wanted, found.places, strict=True)]
        assert overcommitments(nodes, [*after.values(), *placed]) == {}, seed
        assert isinstance(proposer.check(proposer.spec_of(work, found)), Moves), seed
        if size == 1:
            assert not any(fit(book, work.need, tightest) for book in cluster.ledger.nodes.values()), seed
    assert plans > 40
