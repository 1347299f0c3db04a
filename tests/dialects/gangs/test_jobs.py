from moorage.dialects.gangs import Owners, owner_keys
from moorage.model.gangs import GangSpec
from tests.dialects.gangs.helpers import (
    COMPLETION_INDEX,
    SIZE,
    TOPOLOGY,
    apply,
    declared,
    indexed,
    levels,
    member,
    owning,
)
from tests.support.tables import cases


def of_job(owners, annotations=None, **fields):
    return declared({}, {COMPLETION_INDEX: "2"} | (annotations or {}), owners, job="train", **fields)


@cases(
    ("spec", "status", "minimum"),
    {
        "all at once": (indexed(4), {}, 4),
        "in waves": (indexed(4, 10), {"succeeded": 3}, 4),
        "few completions": (indexed(8, 3), {}, 3),
        "the last wave": (indexed(4, 10), {"succeeded": 7}, 3),
        "failed for good": (indexed(10), {"succeeded": 1, "failedIndexes": "1,3-5"}, 5),
        "failed and run again": (indexed(4), {"failed": 3}, 4),
    },
)
def test_the_minimum_is_what_can_still_run_at_once(spec, status, minimum):
    declaration = of_job(owning("Job", spec, status))
    assert declaration.spec == GangSpec(minimum=minimum, counts_finished=False)
    assert (declaration.source, declaration.rank) == ("Job train", 2)


def test_only_changes_that_matter_are_reported():
    owners = Owners()
    assert apply(owners, "Job", {"parallelism": 4}, name="plain") is None
    key = apply(owners, "Job", indexed(4, 10))
    assert owner_keys(member({COMPLETION_INDEX: "0"}, job="train").metadata) == (key,)
    assert apply(owners, "Job", indexed(4, 10), {"succeeded": 2, "active": 4}) is None
    assert apply(owners, "Job", indexed(4, 10), {"succeeded": 8}) == key


def test_a_job_made_again_is_another_gang():
    owners = owning("Job", indexed(4))
    old, new = of_job(owners), of_job(owners, job_uid="uid-2")
    assert old.gang != new.gang
    assert new.awaited == "the Job train does not exist"


def test_pods_that_are_placed_one_by_one():
    assert owner_keys(member({"batch.kubernetes.io/job-name": "train"}, job="train").metadata) is None
    assert of_job(owning("Job", indexed(1, 10))) is None
    assert of_job(owning("Job", indexed(4)), {SIZE: "1"}) is None
    assert of_job(Owners(), {SIZE: "1"}) is None
    assert declared({COMPLETION_INDEX: "0", "batch.kubernetes.io/job-name": "orphaned"}) is None


def test_the_last_pod_of_a_job_with_a_topology_stays_in_its_gang():
    declaration = of_job(owning("Job", indexed(4), {"succeeded": 3}), {TOPOLOGY: "rack=STRICT_PACK"})
    assert (declaration.spec.minimum, levels(declaration)) == (1, "rack=STRICT_PACK")


def test_a_native_size_overrides_the_jobs():
    owners = owning("Job", indexed(9000))
    assert "runs 9,000 pods at once" in of_job(owners).problem
    assert of_job(owners, {SIZE: "2"}).spec == GangSpec(minimum=2)
