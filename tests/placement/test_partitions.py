"""Devices that are cut in hardware."""

import pytest
from msgspec.structs import replace

from moorage.gangs.bundles import fit_inside, remainder
from moorage.gangs.reservations import is_sound
from moorage.model.devices import Role, Share
from moorage.model.partitions import Partition, Span
from moorage.model.quotas import Account
from moorage.model.requests import Policy, Request
from moorage.placement.fit import booking_on, device_indexes
from tests.placement.builds import HARD, MIG, TEMPLATED, ask, card, engine_of, holding, ids, put, refusal, shares_of
from tests.support.tables import cases


def places(shares):
    return [(share.partition.profile, share.partition.span.start) for share in shares]


def cut(profile, start, size):
    return Share("A", 4864, 15, partition=Partition(profile, Span(start, size)))


@pytest.mark.parametrize("policy", Policy)
def test_a_share_is_booked_at_its_profile_in_the_preferred_place(policy):
    engine = engine_of(card("A", **MIG), policy=policy)
    assert put(engine, ask(4000)) == [Share("A", 4864, 15, partition=Partition("1g", Span(6, 1)))]
    assert put(engine, ask(6000)) == [Share("A", 9984, 29, partition=Partition("2g", Span(0, 2)))]
    assert refusal(engine, ask(15000)) == "n has no room for the partition on any usable GPU"
    assert refusal(engine, ask(40500)) == "n has no GPU partition profile that is large enough"


def test_a_whole_device_is_the_largest_profile():
    assert places(put(engine_of(card("A", **MIG)), ask(cores=100))) == [("7g", 0)]


def test_one_container_may_have_a_device_several_times_and_past_its_cores():
    engine = engine_of(card("A", **MIG), card("B", **MIG))
    assert refusal(engine, ask(4000, count=15)).startswith("n has room on 14 of the 15")
    assert ids(put(engine, ask(4000, count=9))) == "AAAAAAABB"
    assert engine.ledger.nodes["n"].devices[0].cores == 105


def test_containers_move_over_for_each_other():
    assert places(put(engine_of(card("A", **MIG)), ask(15000), ask(6000, count=2))) == [("3g", 4), ("2g", 0), ("2g", 2)]
    engine = engine_of(card("A", **MIG), held=[cut("1g", 3, 1), cut("1g", 4, 1), cut("1g", 6, 1)])
    assert places(put(engine, ask(4000, count=2), ask(6000))) == [("1g", 5), ("1g", 2), ("2g", 0)]


def test_an_init_container_takes_its_turn_and_then_frees_its_slices():
    engine = engine_of(card("A", **MIG))
    booking = engine.choose(Request(asks=(ask(30000, role=Role.INIT), ask(4000))))
    assert places(shares_of(booking)) == [("7g", 0), ("1g", 6)]
    engine.book("p", booking)
    assert not engine.ledger.nodes["n"].faults
    assert put(engine, ask(4000)) is None
    engine.book("p", replace(booking, grants=booking.grants[1:]))
    assert places(put(engine, ask(4000))) == [("1g", 5)]


def test_the_priced_policy_fills_one_device_before_it_cuts_the_next():
    engine = engine_of(card("A", **MIG), card("B", **MIG))
    assert [ids(put(engine, ask(mib))) for mib in (9000, 4000, 9000, 9000, 4000)] == list("AAAAB")


def test_templates_count_their_units():
    engine = engine_of(card("A", **TEMPLATED))
    assert put(engine, ask(20000, partitioned=True)) == [Share("A", 32768, 0, partition=Partition("large"))]
    assert "no room for the partition" in refusal(engine, ask(20000, partitioned=True))
    assert put(engine, ask(100, partitioned=True))[0].partition == Partition("small")
    assert put(engine, ask(100)) == [Share("A", 100, 0)]


@pytest.mark.parametrize("mib", [0, 40000, 65536])
def test_more_than_the_largest_template_is_the_whole_device(mib):
    assert put(engine_of(card("A", **TEMPLATED)), ask(mib, partitioned=True)) == [Share("A", 65536, 0)]


@cases(
    "wish, profile",
    {
        "fewest": (ask(cores=30), "t10a"),
        "generous": (ask(cores=30, generous=True), "t10b"),
        "exact": (ask(cores=25), "t5"),
        "above all templates": (ask(cores=60), "full"),
        "all": (ask(cores=100), "full"),
    },
)
def test_profiles_by_cores(wish, profile):
    (share,) = put(engine_of(card("A", **HARD)), wish)
    assert (share.partition, share.number) == (Partition(profile), 0)


@cases(
    "device, shares, fault",
    {
        "no partition": (MIG, [Share("A", 500, 0)], "is shared only by partition, but a tenant has none"),
        "no partitioning": ({}, [cut("1g", 0, 1)], "cannot be partitioned, but a tenant has the partition '1g'"),
        "unknown": (MIG, [cut("9g", 0, 1)], "has no profile '9g', but a tenant has such a partition"),
        "overlap": (MIG, [cut("2g", 0, 2), cut("1g", 1, 1)], "has partitions that overlap"),
        "nowhere": (
            MIG,
            [Share("A", 4864, 15, partition=Partition("1g"))],
            "has a '1g' partition with no record of where it lies",
        ),
        "one number": ({}, [Share("A", 500, 0, number=1)] * 2, "has two tenants with the number 1"),
    },
)
def test_contradictory_records_make_a_device_unusable_until_they_go(device, shares, fault):
    engine = engine_of(card("A", **device), held=shares)
    assert refusal(engine, ask(500)) == f"n has an unusable GPU: A {fault}"
    book = engine.ledger.nodes["n"]
    assert book.faults == book.draft().faults == {"A": fault}
    engine.release("tenant 0")
    assert put(engine, ask(500))


def test_an_overlapped_reservation_is_unsound_and_no_fault_of_the_device():
    engine, seat = engine_of(card("A", **MIG)), holding(cut("2g", 0, 2), holder="gang")
    engine.book("seat", seat)
    book = engine.ledger.nodes["n"]
    assert is_sound(book, seat)
    engine.book("stranger", holding(cut("1g", 1, 1)))
    assert not is_sound(book, seat)
    assert not book.faults


def test_a_saved_seat_gets_free_partitions_or_else_valid_ones():
    engine = engine_of(card("A", **MIG), held=[cut("1g", 0, 1)])
    book, request = engine.ledger.nodes["n"], Request(asks=(ask(6000, count=2, family="f"),))
    indexes = device_indexes(book, engine.choose(request))
    booking = booking_on(book, request, indexes)
    assert (places(shares_of(booking)), booking.grants[0].family) == ([("2g", 2), ("2g", 4)], "f")
    engine.book("own pod", booking)
    assert places(shares_of(booking_on(book, request, indexes))) == [("2g", 0), ("2g", 2)]
    assert booking_on(book, Request(asks=(ask(40500),)), indexes) is None


def test_pods_in_a_bundle_take_its_partitions_whole():
    engine = engine_of(card("A", **MIG), card("B", **MIG))
    book, bundle, tenants = engine.ledger.nodes["n"], engine.choose(Request(asks=(ask(6000, count=2),))), []

    def admit(wish):
        if booking := fit_inside(book.draft(), bundle, remainder(bundle, tenants), Request(asks=(wish,))):
            tenants.append(booking)
            engine.book(str(len(tenants)), booking)
        return booking and places(shares_of(booking))

    assert [admit(wish) for wish in (ask(), ask(15000), ask(4000))] == [None, None, [("2g", 0)]]
    assert places(shares_of(remainder(bundle, tenants))) == [("2g", 2)]
    assert [admit(ask(6000)), admit(ask(4000))] == [[("2g", 2)], None]
    assert not remainder(bundle, tenants).grants


def test_a_remainder_keeps_what_is_no_amount():
    bundle = engine_of(card("A")).choose(Request(asks=(ask(1000, sole=True, sharing="x", family="f"),)))
    bundle = replace(bundle, account=Account("team"))
    left = remainder(bundle, [holding(Share("A", 1000, 0, sharing="x"))])
    assert (shares_of(left), left.grants[0].family) == ([Share("A", 0, 0, True, "x")], "f")
    assert left.account == bundle.account
    book = engine_of(card("A")).ledger.nodes["n"]
    fits = [bool(fit_inside(book.draft(), bundle, bundle, Request(asks=(ask(500, sharing=way),)))) for way in ("x", "")]
    assert fits == [True, False]
