import pytest

from moorage.model.queues import NO_QUEUE, Queue
from moorage.model.quotas import Account
from moorage.queues.tree import Tree


def tree_of(**specs):
    fields = {
        name: spec | ({"namespaces": frozenset(spec["namespaces"])} if "namespaces" in spec else {})
        for name, spec in specs.items()
    }
    return Tree({name: Queue(name=name, **spec) for name, spec in fields.items()})


def test_each_fault_closes_its_own_queue_and_those_below_it():
    tree = tree_of(
        good={},
        own={"parent": "own"},
        x={"parent": "y"},
        y={"parent": "x"},
        tail={"parent": "x"},
        orphan={"parent": "gone"},
        grandchild={"parent": "orphan"},
        bad={"problem": "no", "parent": "good"},
        child={"parent": "bad"},
    )
    assert {name: fault.reason for name, fault in tree.closed.items()} == {
        **dict.fromkeys(["own", "x", "y"], "Cycle"),
        **dict.fromkeys(["tail", "grandchild", "child"], "AncestorClosed"),
        "orphan": "UnknownParent",
        "bad": "InvalidSpec",
    }


TREE = tree_of(
    lab={"namespaces": ["a", "b"], "minimum_run_seconds": 60},
    heir={"parent": "lab"},
    greedy={"parent": "lab", "namespaces": ["b", "c"], "default": True, "minimum_run_seconds": 0},
    late={"namespaces": ["b"], "default": True},
    shut={},
    open={"namespaces": ["*"]},
)
ACCOUNTS = {
    "a child inherits its parent's namespaces": (Account("a", queue="heir"), "heir", ""),
    "a child cannot add to them": (Account("c", queue="greedy"), NO_QUEUE, "not open to the namespace c"),
    "a queue that lists none is open to none": (Account("a", queue="shut"), NO_QUEUE, "not open"),
    "a star is every namespace": (Account("z", queue="open"), "open", ""),
    "the first default by name wins": (Account("b"), "greedy", ""),
    "with no default there is no queue": (Account("a"), NO_QUEUE, ""),
    "a running pod's false name is passed over": (Account("b", queue="typo"), "greedy", "does not exist"),
    "a foreign name counts if it exists": (Account("a", foreign_queues=("none", "heir")), "heir", ""),
    "a foreign name opens no door": (Account("z", foreign_queues=("heir",)), NO_QUEUE, "not open"),
    "our own label comes first": (Account("a", queue="open", foreign_queues=("heir",)), "open", ""),
}


@pytest.mark.parametrize(("account", "queue", "refusal"), ACCOUNTS.values(), ids=list(ACCOUNTS))
def test_which_queue_an_account_is_in(account, queue, refusal):
    assert TREE.queue_of(account) == queue
    assert refusal in TREE.refusal(account) if refusal else not TREE.refusal(account)


def test_namespaces_that_take_no_effect_are_reported():
    reasons = {name: [fault.reason for fault in TREE.warnings(name)] for name in ("heir", "greedy", "late")}
    assert reasons == {"heir": [], "greedy": ["NamespaceNotInParent"], "late": ["DefaultTaken"]}


def test_the_minimum_run_time_is_inherited_unless_it_is_set():
    assert [TREE.minimum_run_seconds(TREE.paths[name]) for name in ("lab", "heir", "greedy", "open")] == [60, 60, 0, 0]
