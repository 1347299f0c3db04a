from moorage.dialects.gangs import Owners
from tests.dialects.gangs.helpers import (
    COMPLETION_INDEX,
    JOBSET,
    KINDS,
    KUEUE,
    SIZE,
    TOPOLOGY,
    apply,
    declared,
    indexed,
    levels,
    owning,
)
from tests.support.tables import cases

EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
LABELLED_NODES = {"alpha.jobset.sigs.k8s.io/node-selector": "true"}
REQUIRED = {KUEUE + "podset-required-topology": "block"}


def replicated(name, replicas, parallelism, completions=None, *, annotations=None, scheduler="moorage", **fields):
    template = {"metadata": {"annotations": annotations or {}}, "spec": {"schedulerName": scheduler}}
    spec = indexed(parallelism, completions) | {"template": template}
    return {"name": name, "replicas": replicas, "template": {"spec": spec}} | fields


def jobset(*jobs, annotations=None, **spec):
    return owning("JobSet", {"replicatedJobs": jobs} | spec, annotations=annotations or {})


def of_set(owners, name="workers", job=0, index=0, *, annotations=None, attempt=0, labels=None):
    marks = {"jobset-name": "train", "replicatedjob-name": name, "job-index": job, "restart-attempt": attempt}
    marks = {JOBSET + key: str(value) for key, value in marks.items()} | {COMPLETION_INDEX: str(index)}
    return declared(marks | (labels or {}), annotations, owners, job=f"train-{name}-{job}")


DRIVER, WORKERS = replicated("driver", 1, 1), replicated("workers", 2, 3)


@cases("jobs", {"the driver is listed first": (DRIVER, WORKERS), "or last": (WORKERS, DRIVER)})
def test_one_gang_with_global_ranks(jobs):
    owners = jobset(*jobs)
    members = [of_set(owners, "driver")] + [of_set(owners, "workers", job, i) for job in range(2) for i in range(3)]
    assert [each.rank for each in members] == list(range(7))
    assert len({(each.gang, each.spec, each.role) for each in members}) == 1
    assert members[0].spec.minimum == 7


def test_each_attempt_and_each_incarnation_is_a_new_gang():
    owners, again = jobset(WORKERS), owning("JobSet", {"replicatedJobs": [WORKERS]}, uid="uid-2")
    assert len({of_set(owners).gang, of_set(owners, attempt=1).gang, of_set(again).gang}) == 3


def test_it_waits_for_its_own_object():
    assert of_set(Owners()).awaited == "the JobSet train does not exist"
    assert of_set(Owners(), annotations={SIZE: "4"}).awaited
    assert of_set(Owners(), annotations={SIZE: "1"}) is None
    assert of_set(jobset(WORKERS), labels={JOBSET + "jobset-uid": "uid-2"}).awaited
    owners = Owners()
    owners.unreadable(KINDS["JobSet"], "default", "train", "garbled")
    assert of_set(owners).problem == "the JobSet train cannot be read (garbled)."


@cases(
    ("driver", "workers", "spec"),
    {
        "in order": ({}, {}, {"startupPolicy": {"startupPolicyOrder": "InOrder"}}),
        "dependsOn": ({}, {"dependsOn": [{"name": "driver", "status": "Ready"}]}, {}),
        "another scheduler": ({"scheduler": "default-scheduler"}, {}, {}),
        "opted out": ({"annotations": {SIZE: "1"}}, {}, {}),
        "its own Kueue topology": ({"annotations": REQUIRED}, {}, {}),
    },
)
def test_jobs_that_cannot_wait_for_each_other_are_separate_gangs(driver, workers, spec):
    owners = jobset(replicated("driver", 1, 2, **driver), replicated("workers", 2, 3, **workers), **spec)
    first, last = of_set(owners, "driver"), of_set(owners, "workers", 1, 2)
    assert first.gang != last.gang
    assert (first.spec.minimum, last.spec.minimum, last.rank) == (2, 6, 5)


def test_a_podset_group_shares_one_topology_and_its_slices_are_jobs():
    grouped = REQUIRED | {KUEUE + "podset-group-name": "all"}
    sliced = grouped | {KUEUE + "podset-slice-required-topology": "rack"}
    owners = jobset(replicated("driver", 1, 1, annotations=grouped), replicated("workers", 2, 3, annotations=sliced))
    driver, worker = of_set(owners, "driver", annotations=grouped), of_set(owners, annotations=sliced)
    assert (driver.gang, driver.spec) == (worker.gang, worker.spec)
    assert (levels(driver), driver.spec.topology.slice_offset) == ("block=STRICT_PACK,rack=PACK/3", 1)


def test_a_native_topology_on_one_template_holds_for_all():
    owners = jobset(DRIVER, replicated("workers", 2, 3, annotations={TOPOLOGY: "rack=STRICT_PACK"}))
    assert levels(of_set(owners, "driver")) == "rack=STRICT_PACK"


@cases(
    ("marks", "minimum", "leader_first"),
    {"by webhook": (EXCLUSIVE, 6, True), "by node labels": (EXCLUSIVE | LABELLED_NODES, 9, False)},
)
def test_exclusive_topology_gives_each_job_a_domain(marks, minimum, leader_first):
    owners = jobset(replicated("pair", 1, 2), WORKERS, replicated("more", 1, 3), annotations=marks)
    worker = of_set(owners, annotations=marks)
    assert levels(worker) == "rack=STRICT_SPREAD/3"
    assert (worker.spec.minimum, worker.spec.leader_first) == (minimum, leader_first)
    assert levels(of_set(owners, "pair", annotations=marks)) == "rack=STRICT_PACK"


@cases(
    "make_owners",
    {
        "no CRD": lambda: Owners(installed=lambda kind: kind.noun == "Job"),
        "exclusive Jobs that run in waves": lambda: jobset(replicated("workers", 2, 3, 6), annotations=EXCLUSIVE),
    },
)
def test_falling_back_to_a_gang_for_each_job(make_owners):
    owners = make_owners()
    for job in range(2):
        apply(owners, "Job", indexed(3, 6), name=f"train-workers-{job}")
    first, second = (of_set(owners, job=job, index=2, annotations=EXCLUSIVE) for job in range(2))
    assert first.gang != second.gang
    assert (second.spec.minimum, second.rank, levels(second)) == (3, 2, "rack=STRICT_PACK")
