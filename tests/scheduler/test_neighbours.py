"""Pods and gangs that wait for other pods, on virtual time."""

from moorage.dialects.gangs import jobset
from moorage.dialects.gangs import leaderworkerset as lws
from moorage.kube.resources import NAMESPACES, NODES, PODS
from moorage.scheduler.gangs.owners import resource_of
from tests.support.gangs import RACK, gang, in_state, nodes_of, rack, remove
from tests.support.manifests import node, pod
from tests.support.neighbours import rules, spread, term
from tests.support.world import simulated

WEB, DB = {"app": "web"}, {"app": "db"}
AT_ONCE = 0.5
JOB_KEY = "jobset.sigs.k8s.io/job-key"


def zoned(name, gpus=1):
    return node(name, gpus, labels={"zone": name[0]})


@simulated
async def test_a_pod_follows_the_one_that_it_needs_as_soon_as_that_is_placed(world):
    world.add(zoned("a1"), zoned("a2"), zoned("b1"), pod("web", 1, **rules([term("zone", **DB)])))
    await world.start()
    await world.waiting("web", "3 outside the required pod affinity")
    world.add(pod("db", 1, labels=DB, nodeSelector={"zone": "a"}))
    assert (await world.bound("web", AT_ONCE))[0] == "a"


@simulated
async def test_a_pod_starts_when_one_on_another_node_is_relabelled(world):
    world.add(zoned("a1", 0), zoned("a2"), pod("db", labels=DB, nodeName="a1"))
    world.add(pod("web", 1, **rules([], [term("zone", **DB)])))
    await world.start()
    await world.waiting("web", "barred by the pod's anti-affinity: a2")
    world.edit(PODS, "db", "metadata", labels={})
    assert await world.bound("web", AT_ONCE) == "a2"


@simulated
async def test_a_spread_pod_starts_when_the_empty_domain_goes(world):
    world.add(zoned("a1", 2), zoned("b1", 0), *(pod(name, 1, labels=WEB, **spread("zone", WEB)) for name in "pq"))
    await world.start()
    await world.waiting("q", "would exceed the maxSkew of the spread over zone")
    world.api.remove(NODES, "b1")
    assert await world.bound("q", AT_ONCE)


@simulated
async def test_a_pod_starts_when_a_namespace_gets_the_label_that_it_selects(world):
    scope = {"namespaceSelector": {"matchLabels": {"team": "x"}}}
    world.api.put(NAMESPACES, {"metadata": {"name": "default"}})
    world.add(zoned("a1", 0), zoned("a2"), pod("db", labels=DB, nodeName="a1"))
    world.add(pod("web", 1, **rules([term("zone", scope=scope, **DB)])))
    await world.start()
    await world.waiting("web", "required pod affinity")
    world.edit(NAMESPACES, "default", "metadata", labels={"team": "x"})
    assert await world.bound("web", AT_ONCE)


@simulated
async def test_a_gang_starts_when_the_pod_that_repels_it_leaves_another_node(world):
    world.add(*rack("a", 2), node("small", 0, labels={RACK: "a"}), *gang("g", 2, labels=WEB))
    world.add(pod("shy", nodeName="small", **rules([], [term(RACK, **WEB)])))
    await world.start()
    await world.waiting("g-0", "given other pods' anti-affinity")
    remove(world, "shy")
    await world.until(lambda: len(nodes_of(world, "g")) == 2, AT_ONCE)


@simulated
async def test_a_gang_starts_when_the_pod_that_it_needs_is_bound(world):
    world.add(*rack("a", 2), *rack("b", 2), node("small", 0, cpu=1, labels={RACK: "b"}))
    world.add(*gang("g", 2, cpu=2, **rules([term(RACK, **DB)])))
    await world.start()
    await world.waiting("g-0", "given required pod affinity")
    world.add(pod("db", labels=DB, nodeName="small"))
    await world.until(lambda: sorted(nodes_of(world, "g").values()) == ["b-n0", "b-n1"], AT_ONCE)


@simulated
async def test_a_lost_members_seat_keeps_its_domain_for_the_replacement(world):
    members = gang("g", 2, 1, labels=WEB, **rules([], [term(RACK, **WEB)]))
    world.add(*rack("a", 2), *rack("b", 2), *members)
    await world.start()
    await world.until(lambda: len(nodes_of(world, "g")) == 2)
    home = world.node_of("g-1")
    remove(world, "g-1")
    world.add(pod("intruder", labels=WEB))
    await world.waiting("intruder", "4 barred by another pod's anti-affinity")
    world.add(members[1])
    assert await world.bound("g-1") == home


def exclusive(label, key):
    """What the webhooks of LeaderWorkerSet and JobSet add to a leader."""
    return rules([term(RACK, (label, "In", key))], [term(RACK, (label, "Exists"), (label, "NotIn", key))])


def of_group(group, index, **fields):
    labels = {lws.NAME: "s", lws.GROUP_INDEX: group, lws.GROUP_KEY: f"key{group}", lws.WORKER_INDEX: str(index)}
    return pod(f"s{group}-{index}", 8, labels=labels, annotations={lws.SIZE: "2", lws.EXCLUSIVE: RACK}, **fields)


@simulated
async def test_exclusive_groups_of_a_leaderworkerset_each_get_a_rack(world):
    world.add(*rack("a", 4), *rack("b", 4), *rack("c", 1))
    world.add(*(of_group(group, 0, **exclusive(lws.GROUP_KEY, f"key{group}")) for group in "012"))
    await world.start()
    racks = {group: (await world.bound(f"s{group}-0"))[0] for group in "01"}
    assert set(racks.values()) == {"a", "b"}
    for group, name in racks.items():
        world.add(of_group(group, 1, nodeSelector={RACK: name}))
        assert (await world.bound(f"s{group}-1"))[0] == name
    await world.waiting("s2-0", "anti-affinity")


def of_job(job, index, **fields):
    labels = {jobset.NAME: "s", jobset.REPLICATED_JOB: "w", jobset.JOB_INDEX: job, JOB_KEY: f"key{job}"}
    notes = {jobset.EXCLUSIVE: RACK, "batch.kubernetes.io/job-completion-index": str(index)}
    return pod(f"w{job}-{index}", 8, labels=labels, annotations=notes, **fields)


@simulated
async def test_exclusive_jobs_of_a_jobset_keep_their_racks_while_followers_come_one_by_one(world):
    template = {"spec": {"parallelism": 3, "completions": 3, "completionMode": "Indexed"}}
    spec = {"replicatedJobs": [{"name": "w", "replicas": 2, "template": template}]}
    world.api.put(resource_of(jobset.KIND), {"metadata": {"name": "s"}, "spec": spec})
    world.add(*rack("a", 3), *rack("b", 4), *rack("c", 4), *rack("d", 2))
    world.add(pod("stranger", labels={JOB_KEY: "other"}, nodeName="a-n0"))
    world.add(*(of_job(job, 0, **exclusive(JOB_KEY, f"key{job}")) for job in "01"))
    await world.start()
    racks = {job: (await world.bound(f"w{job}-0"))[0] for job in "01"}
    assert set(racks.values()) == {"b", "c"}
    for job, name in racks.items():
        for index in (1, 2):
            world.add(of_job(job, index, nodeSelector={RACK: name}))
            assert (await world.bound(f"w{job}-{index}", AT_ONCE))[0] == name


@simulated
async def test_kept_room_moves_when_another_scheduler_binds_a_pod_that_it_must_avoid(world):
    members = gang("g", 2, 1, labels=WEB, **rules([], [term(RACK, **WEB)]))
    world.add(*rack("a", 1), *rack("b", 1), *rack("c", 1), *members)
    await world.start()
    await world.until(lambda: len(nodes_of(world, "g")) == 2)
    taken = nodes_of(world, "g")
    remove(world, "g-1")
    await in_state(world, "g", "RESCHEDULING")
    world.add(pod("intruder", labels=WEB, nodeName=taken["g-1"], schedulerName="other"), members[1])
    assert await world.bound("g-1") not in taken.values()


async def workers_after_their_leader(world, **fields):
    """Room is kept for them before their rules are known. Returns the racks that they get."""
    labels, notes = {lws.NAME: "s", lws.GROUP_INDEX: "0"}, {lws.SIZE: "5"}
    world.add(pod("s-0", 8, labels=labels | {lws.WORKER_INDEX: "0"}, annotations=notes))
    await world.start()
    await world.bound("s-0")
    for index in "1234":
        world.add(pod(f"s-{index}", 8, labels=labels | WEB | {lws.WORKER_INDEX: index}, annotations=notes, **fields))
    return sorted([(await world.bound(f"s-{index}"))[0] for index in "1234"])


@simulated
async def test_members_do_not_take_kept_room_that_is_against_their_spread(world):
    world.add(*rack("a", 5), *rack("b", 5))
    assert await workers_after_their_leader(world, **spread(RACK, WEB)) == list("aabb")


@simulated
async def test_members_do_not_take_kept_room_that_is_against_their_affinity_for_each_other(world):
    world.add(*rack("a", 4), *rack("b", 4))
    assert len(set(await workers_after_their_leader(world, **rules([term(RACK, **WEB)])))) == 1


def of_subgroup(group, index):
    label, key = "leaderworkerset.sigs.k8s.io/subgroup-key", f"key{group}-{index // 2}"
    labels = {lws.NAME: "s", lws.GROUP_INDEX: group, lws.WORKER_INDEX: str(index), label: key}
    notes = {lws.SIZE: "4", lws.SUBGROUP_SIZE: "2", lws.SUBGROUP_EXCLUSIVE: RACK}
    return pod(f"s{group}-{index}", 8, labels=labels, annotations=notes, **exclusive(label, key))


@simulated
async def test_exclusive_subgroups_of_a_leaderworkerset_each_get_a_rack(world):
    world.add(*(each for name in "abcd" for each in rack(name, 4)), of_subgroup("0", 0), of_subgroup("1", 0))
    await world.start()
    for group in "01":
        await world.bound(f"s{group}-0")
    world.add(*(of_subgroup(group, index) for group in "01" for index in (1, 2, 3)))
    racks = [(await world.bound(f"s{group}-{index}"))[0] for group in "01" for index in range(4)]
    assert racks[::2] == racks[1::2]
    assert set(racks) == set("abcd")


@simulated
async def test_pods_that_wait_for_a_neighbour_are_not_tried_when_strangers_come_and_go(world):
    world.add(zoned("a1"), *(pod(f"p{n}", **rules([term("zone", app=f"db{n}")])) for n in range(5)))
    registry = (await world.start()).scheduler.metrics.registry
    await world.waiting("p4", "required pod affinity")
    before = registry.get_sample_value("moorage_decisions_total")
    world.add(pod("stranger", labels=WEB, **spread("zone", WEB)))
    await world.bound("stranger")
    remove(world, "stranger")
    await world.pass_time(5)
    assert registry.get_sample_value("moorage_decisions_total") == before + 1
    world.add(pod("db", labels={"app": "db3"}))
    assert await world.bound("p3", AT_ONCE)


@simulated
async def test_a_pod_that_can_no_longer_be_read_still_repels_others(world):
    world.add(zoned("a1"), zoned("a2"), pod("shy", nodeName="a1", **rules([], [term("zone", **WEB)])))
    await world.start()
    world.edit(PODS, "shy", "spec", priority="high")
    world.add(pod("web", labels=WEB))
    await world.waiting("web", "another pod's anti-affinity")


@simulated
async def test_another_schedulers_nominee_keeps_its_domain_from_a_pod_that_shuns_it(world):
    nominee = pod("nominee", labels=DB, schedulerName="other", priority=5) | {"status": {"nominatedNodeName": "a-n0"}}
    world.add(*rack("a", 2), nominee, pod("shy", **rules([], [term(RACK, ("app", "In", "db"))])))
    await world.start()
    await world.waiting("shy", "anti-affinity")
