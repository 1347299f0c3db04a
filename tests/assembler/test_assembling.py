"""Joining, starting and restarting, through the whole service."""

from moorage.dialects.gangs import jobset, leaderworkerset
from moorage.dialects.instances import keys
from moorage.dialects.instances.members import instance_name
from moorage.kube.resources import INSTANCES, NODES, PODS
from moorage.model.orders import Action, Activity
from tests.support.assembler import Launcher, Site
from tests.support.instances import instance, member
from tests.support.manifests import as_pod, node
from tests.support.world import simulated

INDEX = "batch.kubernetes.io/job-completion-index"


@simulated
async def test_all_start_once_when_the_last_checks_in_and_then_nothing_is_written(world):
    site = Site(world)
    await site.start()
    world.api.put(INSTANCES, instance(pods=3))
    early = [site.launch(member(index)) for index in (2, 1)]
    await world.pass_time(30)
    assert [launcher.starts for launcher in early] == [[], []]
    assert early[0].order.message == "has 2 of its 3 pods"

    launchers = [site.launch(member(0)), *reversed(early)]
    await world.until(lambda: all(launcher.starts for launcher in launchers), within=1.5)
    await world.until(lambda: len(site.ready()) == 3)
    written = len(world.writes())
    await world.pass_time(300)
    assert [[start.node_rank for start in launcher.starts] for launcher in launchers] == [[0], [1], [2]]
    assert {launcher.variable("MASTER_ADDR") for launcher in launchers} == {"2001:db8::1"}
    assert len(world.writes()) == written


@simulated
async def test_status_writes_do_not_grow_with_the_members(world):
    site = Site(world)
    await site.start()
    await site.running("small", pods=2)
    await site.running("large", pods=100)
    assert len(world.writes("/instances/large/status")) <= len(world.writes("/instances/small/status")) + 1


@simulated
async def test_pods_with_no_index_are_ranked_by_their_nodes_racks(world):
    site = Site(world)
    world.add(*(node(f"n{index}", labels={"topology.kubernetes.io/rack": "ab"[index % 2]}) for index in range(4)))
    await site.start()
    world.api.put(INSTANCES, instance(pods=4))
    pods = [member(index) for index in range(4)]
    for pod in pods:
        del pod["metadata"]["labels"][INDEX]
    world.add(*pods)
    await world.pass_time(1)
    world.edit(NODES, "n0", "metadata", labels={"topology.kubernetes.io/rack": "c"})
    for index in range(4):
        Launcher(site, f"job-{index}")
    status = await site.reaches("Running")
    assert [seat.pod for seat in status.seats] == ["job-2", "job-1", "job-3", "job-0"]


@simulated
async def test_a_new_pod_with_the_old_name_and_address_is_a_new_member(world):
    site = Site(world)
    await site.start()
    survivor, old = await site.running()
    world.api.remove(PODS, "job-1")
    new = site.launch(member(1))
    status = await site.reaches("Running", generation=2)
    assert (status.restarts, status.seats[1].uid) == (1, world.api.get(PODS, "job-1")["metadata"]["uid"])
    assert [len(each.starts) for each in (survivor, old, new)] == [2, 1, 1]
    await world.until(lambda: old.refusal and old.refusal.status == 401)
    assert site.events() == [
        ("Restarting", "restarts as generation 2, because pod job-1 was deleted, or left the instance")
    ]


@simulated
async def test_a_restarted_container_rejoins_the_same_instance_under_a_new_run(world):
    site = Site(world)
    await site.start()
    survivor, old = site.create(slow=True)
    await world.until(lambda: old.starts)
    old.silence()
    new = Launcher(site, "job-1")
    await world.until(lambda: new.starts and len(survivor.starts) == 2)
    assert site.status().last_failure == "pod job-1 restarted its container"
    assert new.starts[0].run == survivor.starts[1].run != survivor.starts[0].run
    assert len(world.api.all(INSTANCES)) == 1


@simulated
async def test_an_instance_made_again_under_its_name_has_runs_of_its_own(world):
    site = Site(world)
    await site.start()
    [launcher] = await site.running(pods=1)
    world.api.remove(INSTANCES, "job")
    await world.until(lambda: launcher.refusal and "There is no Instance job" in str(launcher.refusal))
    world.api.put(INSTANCES, instance(pods=1))
    await site.reaches("Running", generation=1)
    assert len({start.run for start in launcher.starts}) == 2


@simulated
async def test_deleting_an_instance_stops_its_engines_even_while_no_assembler_runs(world):
    site = Site(world)
    await site.start()
    launchers = await site.running()
    await site.replica.kill()
    world.api.remove(INSTANCES, "job")
    await site.start()
    await world.until(lambda: all(each.stops == 1 and each.refusal for each in launchers) and not site.serving())
    assert {str(each.refusal) for each in launchers} == {"There is no Instance job in default. Create it."}


@simulated
async def test_an_instance_that_cannot_be_read_is_not_taken_for_deleted(world):
    site = Site(world)
    await site.start()
    [launcher] = await site.running(pods=1)
    world.edit(INSTANCES, "job", "metadata", labels={"odd": 1})
    await site.take_over()
    await world.until(lambda: launcher.refusal and "job cannot be read" in str(launcher.refusal))
    assert launcher.stops == 0


@simulated
async def test_an_eviction_is_blamed_and_the_exits_that_follow_it_cause_no_second_restart(world):
    site = Site(world)
    await site.start()
    first, second, evicted = await site.running(pods=3, role="training")
    first.stuck = True
    disruption = {"type": "DisruptionTarget", "status": "True", "message": "GPU-a has Xid 48"}
    world.edit(PODS, "job-2", "status", conditions=[disruption])
    world.edit(PODS, "job-2", "metadata", deletionTimestamp="2030-01-01T00:00:00Z")
    site.launch(member(2, name="spare", ip="2001:db8::99"))
    await world.pass_time(10)
    first.stuck = False
    first.say(Activity.FAILED, "process 0 exited with status 1")
    status = await site.reaches("Running", generation=2)
    assert (status.restarts, status.last_failure) == (1, "pod job-2 was evicted (GPU-a has Xid 48)")
    assert [seat.pod for seat in status.seats] == ["job-0", "job-1", "spare"]
    assert (len(second.starts), evicted.refusal.status) == (2, 403)


@simulated
async def test_a_refused_pod_is_told_why_leaves_no_trace_and_joins_once_it_is_right(world):
    site = Site(world)
    await site.start()
    world.api.put(INSTANCES, instance())
    good = site.launch(member(0))
    greedy = site.launch(member(1, gpus=2))
    await world.pass_time(5)
    assert (greedy.refusal.status, "spec.parallel" in str(greedy.refusal)) == (409, True)
    world.api.remove(PODS, "job-1")
    garbled = site.launch(member(1, annotations={"moorage.dev/rank": "last"}))
    await world.pass_time(5)
    assert (garbled.refusal.status, "moorage.dev/rank is 'last'" in str(garbled.refusal)) == (409, True)
    assert (good.starts, site.status().seats) == ([], ())
    assert "pod job-1 cannot be a member: moorage.dev/rank is 'last'" in site.status().message
    world.edit(PODS, "job-1", "metadata", annotations={})
    assert (await site.reaches("Running")).restarts == 0


@simulated
async def test_a_mistake_in_a_running_pods_annotation_stops_nothing(world):
    site = Site(world)
    await site.start()
    launchers = await site.running(role="training")
    world.edit(PODS, "job-1", "metadata", annotations={"moorage.dev/rank": "last"})
    await world.pass_time(10)
    await site.take_over()
    await world.pass_time(60)
    assert (site.status().phase, [each.stops for each in launchers]) == ("Running", [0, 0])


@simulated
async def test_an_invalid_instance_says_so_to_its_pods_and_stops_no_other(world):
    site = Site(world)
    await site.start()
    broken = site.create("broken", parallel={"data": 3})
    await site.running()
    assert "spec.pods is 2" in (await site.reaches("Invalid", "broken")).message
    await world.until(lambda: broken[0].refusal.status == 409)
    assert [reason for reason, _ in site.events()] == ["Invalid"]


@simulated
async def test_check_ins_do_not_move_the_deadline_and_those_who_waited_are_told_the_end(world):
    site = Site(world)
    await site.start()
    world.api.put(INSTANCES, instance(assemblySeconds=40, restart={"budget": 0}))
    waiting = site.launch(member(0))
    began = (await site.reaches("Assembling")).since
    for _ in range(7):
        await world.pass_time(5)
        waiting.say(Activity.IDLE)
    assert 40 <= (await site.reaches("Failed")).since - began < 41
    await world.until(lambda: site.events())
    assert (waiting.order.action, waiting.order.success, site.events()[0][0]) == (Action.EXIT, False, "Failed")


@simulated
async def test_a_brief_silence_is_borne_and_a_dead_masters_address_is_not_kept(world):
    site = Site(world)
    await site.start()
    master, worker = await site.running()
    master.silence()
    await world.pass_time(12)
    master.say(Activity.READY)
    await world.pass_time(30)
    assert site.status().restarts == 0
    master.silence()
    await site.reaches("Assembling", last_failure="pod job-0 fell silent")
    world.api.remove(PODS, "job-0")
    site.launch(member(0, ip="2001:db8::99"))
    await site.reaches("Running", restarts=1)
    assert worker.variable("MASTER_ADDR") == "2001:db8::99"


@simulated
async def test_a_lost_start_order_is_repeated_to_that_pod_alone_and_giving_up_stops_all(world):
    site = Site(world)
    await site.start()
    launchers = site.create(slow=True, startupSeconds=30, restart={"backoffSeconds": 60})
    await world.until(lambda: all(each.starts for each in launchers))
    lost = launchers[1].starts.pop()
    launchers[1].order = None
    launchers[1].say(Activity.IDLE)
    await site.reaches("Assembling", restarts=1)
    await world.pass_time(1)
    assert launchers[1].starts == [lost]
    assert [(len(each.starts), each.stops) for each in launchers] == [(1, 1), (1, 1)]


@simulated
async def test_only_running_instances_are_offered_as_peers(world):
    site = Site(world)
    await site.start()
    site.create("loading", pods=1, slow=True)
    [source] = await site.running("source", pods=1)
    assert source.variable("PEERS") == ""
    await site.take_over()
    [second] = site.create("second", pods=1, slow=True)
    await world.until(lambda: second.starts)
    assert second.variable("PEERS") == "[2001:db8::1]:8000"
    source.say(Activity.UNREADY)
    await site.reaches("Unready", "source")
    [third] = await site.running("third", pods=1)
    assert third.variable("PEERS") == ""


@simulated
async def test_each_group_of_a_leader_worker_set_has_an_instance_that_follows_the_first(world):
    site = Site(world)
    await site.start()
    pods = [
        member(worker, name=f"set-{group}-{worker}", labels={leaderworkerset.GROUP_INDEX: str(group)})
        for group in range(2)
        for worker in range(2)
    ]
    launchers = [site.launch(pod) for pod in pods]
    copy = instance_name(as_pod(pods[2]).metadata)
    await world.pass_time(5)
    site.replica.wire.lose_answer(method="POST", path="/instances")
    world.api.put(INSTANCES, instance(servingLabels={"a": "b"}))
    await world.until(lambda: len(site.serving()) == 4)
    assert [each.variable("INSTANCE") for each in launchers] == ["job", "job", copy, copy]
    assert world.api.get(INSTANCES, copy)["metadata"]["ownerReferences"][0]["name"] == "job"

    await site.take_over()
    world.edit(INSTANCES, "job", "spec", servingLabels={"c": "d"})
    await world.until(lambda: site.labels("set-1-0").keys() & {"a", "c"} == {"c"})
    launchers[3].say(Activity.FAILED)
    await site.reaches("Running", copy, restarts=1)
    assert site.status().restarts == 0

    for name in ("set-1-0", "set-1-1"):
        world.api.remove(PODS, name)
    await world.until(lambda: [each["metadata"]["name"] for each in world.api.all(INSTANCES)] == ["job"])


@simulated
async def test_a_pod_that_is_refused_its_next_seat_is_still_told_to_stop_its_engine(world):
    site = Site(world)
    await site.start()
    first, second = await site.running()
    world.edit(PODS, "job-1", "metadata", annotations={"moorage.dev/rank": "last"})
    second.silence()  # It is between two check-ins when the generation ends.
    first.say(Activity.FAILED)
    await site.reaches("Assembling", restarts=1)
    second.say(Activity.READY)
    await world.pass_time(5)
    assert (second.stops, second.refusal.status) == (1, 409)


@simulated
async def test_a_leader_and_its_workers_agree_on_size_and_master_and_unranked_pods_do_not_count(world):
    def of_job(name, serial, index, **fields):
        labels = {jobset.REPLICATED_JOB: name, jobset.JOB_INDEX: "0", "jobset.sigs.k8s.io/job-global-index": serial}
        return member(index, name=f"{name}-{index}", labels=labels, **fields)

    site = Site(world)
    await site.start()
    world.api.put(INSTANCES, instance(pods=4, role="training"))
    unranked = [of_job("data", "2", index) for index in range(2)]
    for pod in unranked:
        del pod["metadata"]["labels"][keys.INSTANCE]
    services = [site.launch(pod) for pod in unranked]
    workers = [site.launch(of_job("worker", "0", index)) for index in range(3)]
    leader = site.launch(of_job("leader", "1", 0, ip="192.0.2.9"))
    await site.reaches("Running")
    told = [[each.variable(name) for name in ("NODE_RANK", "NODE_COUNT", "MASTER_ADDR")] for each in (leader, *workers)]
    assert told == [[str(rank), "4", "192.0.2.9"] for rank in range(4)]
    assert [(each.starts, each.refusal.status) for each in services] == [([], 403)] * 2
