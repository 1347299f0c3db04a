import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from moorage.assembly.lifecycle import Lifecycle, Timing
from moorage.assembly.peers import Peers
from moorage.model.instances import InstanceSpec, InstanceStatus, Member, Parallel, Phase, RestartPolicy, Role
from moorage.model.orders import Action, Activity, Report

TRAINING = InstanceSpec(model="m", role=Role.TRAINING, pods=3, parallel=Parallel(data=3), cpu_only=True)
SERIAL = itertools.count(1)


class Pod:
    """A launcher that does as it is told, and whose engine does as the test says."""

    def __init__(self, index):
        number = next(SERIAL)
        self.member = Member(uid=f"u{number}", name=f"w-{index}", node="n", ip=f"fd00::{number:x}", index=index)
        self.mute = self.slow_to_stop = self.slow_to_start = False
        self.starts = []
        self.restart()

    def restart(self):
        self.report = Report(launcher=f"l{next(SERIAL)}", sequence=0, activity=Activity.IDLE)

    def says(self, activity, **fields):
        self.report = replace(self.report, activity=activity, **fields)

    def crash(self, detail):
        if self.report.activity is not Activity.IDLE:
            self.says(Activity.FAILED, detail=detail)

    def obey(self, order):
        self.order = order
        self.report = replace(self.report, known=order.tag, sequence=self.report.sequence + 1)
        if self.report.activity is Activity.LEAVING:
            self.restart()
        elif order.start:
            assert self.report.activity is Activity.IDLE
            self.starts.append(order.start)
            self.says(Activity.STARTING if self.slow_to_start else Activity.READY, run=order.start.run)
        elif order.action is Action.WAIT and self.report.activity is not Activity.IDLE:
            self.says(Activity.STOPPING if self.slow_to_stop else Activity.IDLE)


class Job:
    def __init__(self, spec=TRAINING, pods=3, **timing):
        self.now, self.spec, self.timing, self.writes = 1000.0, spec, Timing(**timing), 0
        self.pods = [Pod(index) for index in range(pods)]
        self.status, self.refusals = InstanceStatus(), set()
        self.new_assembler()

    def new_assembler(self):
        self.life = Lifecycle(("ns", "job"), "0123456789", self.status, self.now)
        self.life.set_spec(self.spec, 1)
        for pod in self.pods:
            self.life.see(pod.member)

    def replace(self, index):
        self.life.lose(self.pods[index].member.uid, "was evicted")
        self.pods[index] = Pod(index)
        self.life.see(self.pods[index].member)

    def run(self, seconds=5):
        """As the service would: it decides only when it is stirred or due."""
        for _ in range(seconds):
            for pod in self.pods:
                if pod.mute:
                    continue
                if refusal := self.life.check_in(pod.member.uid, pod.report, self.now, self.timing):
                    self.refusals.add(refusal)
                else:
                    pod.obey(self.life.order_for(pod.member.uid, pod.report, Peers(), self.timing))
            while self.life.stirred or self.life.wake_at <= self.now:
                if status := self.life.next_status(self.now, self.timing):
                    self.status, self.writes = status, self.writes + 1
                    self.life.saved(status)
            self.now += 1
        return self.status.phase, self.status.generation, self.status.restarts

    def generations(self):
        return [[start.generation for start in pod.starts] for pod in self.pods]


def running(spec=TRAINING, **timing):
    job = Job(spec, **timing)
    assert job.run() == (Phase.RUNNING, 1, 0)
    return job


def test_each_member_is_started_once_and_a_steady_instance_is_not_written():
    job = running()
    writes = job.writes
    job.run(2000)
    assert (job.generations(), job.writes) == ([[1]] * 3, writes)
    assert [pod.starts[0].node_rank for pod in job.pods] == [0, 1, 2]


def test_a_late_report_to_a_deleted_instance_does_not_start_its_successor():
    job = Job()
    for pod in job.pods:
        pod.says(Activity.IDLE, known="wait/job-deleted-1")  # It may have been told to start since.
        job.life.check_in(pod.member.uid, pod.report, job.now, job.timing)
    assert job.life.next_status(job.now, job.timing).phase is Phase.ASSEMBLING
    assert job.run() == (Phase.RUNNING, 1, 0)


def test_nothing_is_ordered_before_it_is_saved():
    job = Job()
    for pod in job.pods:
        job.life.check_in(pod.member.uid, pod.report, job.now, job.timing)
    assert job.life.next_status(job.now, job.timing).phase is Phase.STARTING
    assert {job.life.order_for(p.member.uid, p.report, Peers(), job.timing).action for p in job.pods} == {Action.WAIT}


BLOWS = {
    "pod w-1 was evicted": lambda job: job.replace(1),
    "pod w-1 restarted its container": lambda job: job.pods[1].restart(),
    "in pod w-1, it exited with 3": lambda job: job.pods[1].crash("it exited with 3"),
    "pod w-1 was told to end": lambda job: job.pods[1].says(Activity.LEAVING),
}


@pytest.mark.parametrize(("failure", "blow"), BLOWS.items(), ids=list(BLOWS))
def test_one_failure_is_one_restart_though_every_peer_dies_of_it(failure, blow):
    job = running()
    blow(job)
    job.pods[2].crash("connection reset")
    assert job.run(60) == (Phase.RUNNING, 2, 1)
    assert job.status.last_failure == failure
    assert [pod.starts[-1].node_rank for pod in job.pods] == [0, 1, 2]


def test_late_exits_of_the_last_generation_restart_nothing_and_no_old_address_is_given():
    job = running()
    old_address = job.pods[0].member.ip
    late = replace(job.pods[1].report, activity=Activity.FAILED)
    job.replace(0)
    job.run(10)
    for sequence in (late.sequence, job.pods[1].report.sequence):
        job.life.check_in(job.pods[1].member.uid, replace(late, sequence=sequence), job.now, job.timing)
        assert job.life.next_status(job.now, job.timing) is None
    assert job.run(30) == (Phase.RUNNING, 2, 1)
    masters = {pod.starts[-1].processes[0].environment["MOORAGE_MASTER_ADDR"] for pod in job.pods}
    assert masters == {job.pods[0].member.ip} != {old_address}


def test_a_late_request_of_a_dead_launcher_is_ignored():
    job = running()
    late = job.pods[1].report
    job.pods[1].restart()
    job.run(10)
    job.life.check_in(job.pods[1].member.uid, late, job.now, job.timing)
    assert job.life.next_status(job.now, job.timing) is None


def test_the_next_generation_waits_until_every_engine_has_stopped():
    job = running()
    job.pods[2].slow_to_stop = True
    job.replace(0)
    assert job.run(60) == (Phase.ASSEMBLING, 2, 1)
    assert job.status.message == "waits for pod w-2 to stop"
    job.pods[2].slow_to_stop = False
    assert job.run() == (Phase.RUNNING, 2, 1)


def test_a_brief_silence_is_borne_and_a_long_one_is_a_failure():
    job = running(silence_seconds=30)
    job.run(60)
    job.pods[1].mute = True
    assert job.run(28) == (Phase.RUNNING, 1, 0)
    assert job.run(8) == (Phase.ASSEMBLING, 2, 1)
    assert (job.status.last_failure, job.pods[0].report.activity) == ("pod w-1 fell silent", Activity.IDLE)


def test_a_member_that_died_while_no_assembler_ran_is_noticed():
    job = running()
    job.pods[1].mute = True
    job.new_assembler()
    assert job.run(19) == (Phase.RUNNING, 1, 0)
    assert job.run(10) == (Phase.ASSEMBLING, 2, 1)


def test_an_assembler_that_nobody_can_reach_restarts_nothing():
    job = running()
    for pod in job.pods:
        job.run(2)
        pod.mute = True
    assert job.run(300) == (Phase.RUNNING, 1, 0)
    assert "none of its launchers can be heard" in job.status.message
    for pod in job.pods:
        pod.mute = False
        job.run(6)
    assert (job.run(60), job.status.message) == ((Phase.RUNNING, 1, 0), "")


def test_a_shorter_silence_does_not_kill_those_who_were_given_the_longer():
    job = running(heartbeat_seconds=30, silence_seconds=90)
    job.run(100)
    job.timing, job.pods[1].mute = Timing(heartbeat_seconds=1, silence_seconds=3), True
    assert job.run(30) == (Phase.RUNNING, 1, 0)


def test_check_ins_and_new_assemblers_do_not_move_the_deadline_and_those_who_wait_are_told():
    job = Job(replace(TRAINING, restart=RestartPolicy(budget=0)), assembly_seconds=100)
    job.pods[2].mute = True
    job.run(50)
    job.pods[0].restart()
    job.new_assembler()
    assert job.run(49) == (Phase.ASSEMBLING, 1, 0)
    assert job.run(4) == (Phase.FAILED, 1, 0)
    order = job.pods[0].order
    assert (order.action, order.success) == (Action.EXIT, False)
    assert "not assembled in 100 seconds: it waits for pod w-2 to check in" in order.message


def test_pods_that_wait_for_room_have_no_deadline():
    job = running(assembly_seconds=10)
    for index in range(3):
        job.replace(index)
        job.pods[index].mute = True
    assert job.run(1000) == (Phase.PENDING, 2, 1)


def test_a_start_that_takes_too_long_stops_everyone():
    job = Job(replace(TRAINING, startup_seconds=40, restart=RestartPolicy(backoff_seconds=30)))
    job.pods[0].slow_to_start = True
    assert job.run(39) == (Phase.STARTING, 1, 0)
    assert job.run(5) == (Phase.ASSEMBLING, 2, 1)
    assert {pod.report.activity for pod in job.pods} == {Activity.IDLE}


def test_a_member_that_fails_its_probes_may_recover_in_time():
    job = running(unready_seconds=30)
    job.pods[0].says(Activity.UNREADY)
    assert job.run(25) == (Phase.UNREADY, 1, 0)
    job.pods[0].says(Activity.READY)
    assert job.run() == (Phase.RUNNING, 1, 0)
    job.pods[0].says(Activity.UNREADY)
    assert job.run(40) == (Phase.RUNNING, 2, 1)


def seconds_to_restart(job):
    job.pods[0].says(Activity.FAILED)
    return next(seconds for seconds in itertools.count() if job.run(1)[0] in (Phase.STARTING, Phase.FAILED))


def test_the_back_off_doubles_to_its_limit_and_the_budget_ends_it():
    job = running(replace(TRAINING, restart=RestartPolicy(budget=3, backoff_seconds=10, max_backoff_seconds=30)))
    waits = [(seconds_to_restart(job), job.run())[0] for _ in range(4)]
    assert (waits, job.run()) == ([10, 20, 30, 0], (Phase.FAILED, 4, 3))


def test_a_stable_run_refills_the_budget():
    job = running(replace(TRAINING, restart=RestartPolicy(budget=1, backoff_seconds=10, stable_seconds=50)))
    assert [(seconds_to_restart(job), job.run(60))[0] for _ in range(3)] == [10, 10, 10]


@pytest.mark.parametrize("cure", ["new pods", "an edit"])
def test_a_failed_instance_stays_so_until_someone_acts(cure):
    job = running(replace(TRAINING, restart=RestartPolicy(budget=0)))
    job.pods[0].says(Activity.FAILED)
    job.run()
    for pod in job.pods:
        pod.restart()
    job.replace(0)
    assert job.run(60) == (Phase.FAILED, 1, 0)
    if cure == "new pods":
        job.replace(1)
        job.replace(2)
    else:
        job.life.set_spec(TRAINING, 2)
    assert job.run() == (Phase.RUNNING, 2, 0)


def test_members_that_finish_first_stay_until_all_have():
    job = running()
    job.pods[0].says(Activity.SUCCEEDED)
    assert (job.run(), job.pods[0].order.action) == ((Phase.RUNNING, 1, 0), Action.RUN)
    for pod in job.pods:
        pod.says(Activity.SUCCEEDED)
    assert job.run() == (Phase.SUCCEEDED, 1, 0)
    assert {(pod.order.action, pod.order.success) for pod in job.pods} == {(Action.EXIT, True)}


def test_a_server_that_exits_cleanly_has_failed():
    job = running(replace(TRAINING, role=Role.UNION))
    job.pods[0].says(Activity.SUCCEEDED)
    assert job.run(10) == (Phase.RUNNING, 2, 1)


def test_a_surplus_pod_is_refused_and_disturbs_nobody():
    job = running()
    job.pods.append(Pod(3))
    job.life.see(job.pods[3].member)
    assert job.run() == (Phase.RUNNING, 1, 0)
    assert job.refusals == {"4 pods have the instance's label, but spec.pods is 3"}
    assert Job(pods=4).run(30)[0] is Phase.ASSEMBLING


def test_a_spec_that_turns_invalid_stops_no_engine_but_starts_none():
    job = running()
    job.spec = "spec.port is 0"
    job.new_assembler()
    assert (job.run(60), job.status.message) == ((Phase.RUNNING, 1, 0), "spec.port is 0")
    assert {pod.order.action for pod in job.pods} == {Action.RUN}
    assert Job("spec.port is 0").run()[0] is Phase.INVALID


def test_a_member_restored_from_a_snapshot_becomes_the_master():
    job = Job()
    job.pods[2].says(Activity.IDLE, claims_master=True)
    job.run()
    assert job.pods[2].starts[0].node_rank == 0


EVENTS = [*BLOWS.values(), Job.new_assembler, lambda job: job.replace(0), lambda job: None]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(EVENTS), st.integers(0, 4)), max_size=12))
def test_whatever_happens_no_rank_is_shared_no_run_is_started_twice_and_it_settles(events):
    job, everyone = Job(replace(TRAINING, restart=RestartPolicy(budget=99, max_backoff_seconds=2))), set()
    for event, seconds in events:
        everyone |= set(job.pods)
        event(job)
        job.run(seconds)
    phase, generation, restarts = job.run(30)
    assert (phase, generation) == (Phase.RUNNING, restarts + 1)
    assert restarts <= sum(event not in (Job.new_assembler, EVENTS[-1]) for event, _ in events)
    starts = [(start.run, start.node_rank) for pod in everyone | set(job.pods) for start in pod.starts]
    assert len(starts) == len(set(starts))
