import pytest

from moorage.assembly.rank_table import awaited, rank_table
from moorage.assembly.ranks import rank
from moorage.model.errors import InvalidInput
from moorage.model.instances import Chip
from tests.support.assemblies import assembly_of, member_of, spec_of

TWO_PODS = spec_of(2, tensor=4)


def ascend(at, *, addressed=True, super_pod=False, **fields):
    chips = tuple(
        Chip(str(chip), f"192.0.2.{at}{chip}" if addressed else "", f"9{at}{chip}" if super_pod else "")
        for chip in (4, 5)
    )
    usual = {"ip": f"203.0.113.{at}", "host_ip": f"198.51.100.{at}", "vendor": "ascend", "devices": 2, "chips": chips}
    return member_of(f"p{at}", **usual | fields)


def test_version_one_has_only_strings_and_no_super_pods():
    assert rank_table(assembly_of(TWO_PODS, [ascend(1), ascend(2, host_is_server=True)])) == {
        "status": "completed",
        "version": "1.0",
        "server_count": "2",
        "server_list": [
            {
                "server_id": "uid-p1",
                "host_ip": "198.51.100.1",
                "container_ip": "203.0.113.1",
                "device": [
                    {"device_id": "4", "device_ip": "192.0.2.14", "rank_id": "0"},
                    {"device_id": "5", "device_ip": "192.0.2.15", "rank_id": "1"},
                ],
            },
            {
                "server_id": "198.51.100.2",
                "host_ip": "198.51.100.2",
                "container_ip": "203.0.113.2",
                "device": [
                    {"device_id": "4", "device_ip": "192.0.2.24", "rank_id": "2"},
                    {"device_id": "5", "device_ip": "192.0.2.25", "rank_id": "3"},
                ],
            },
        ],
    }


@pytest.mark.parametrize(("block", "expected"), [(0, ["123"]), (2, ["1", "2", "3"]), (4, ["12", "3"]), (8, ["123"])])
def test_logical_super_pods_hold_runs_of_ranks(block, expected):
    members = [ascend(at, super_pod=True, chips_per_super_pod=block) for at in (1, 2, 3)]
    table = rank_table(assembly_of(spec_of(3, tensor=6), members))
    assert table["version"] == "1.2"
    last = {"device_id": "5", "device_ip": "192.0.2.35", "super_device_id": "935", "rank_id": "5"}
    assert table["server_list"][2]["device"][1] == last
    assert table["super_pod_list"] == [
        {"super_pod_id": str(at), "server_list": [{"server_id": f"uid-p{pod}"} for pod in pods]}
        for at, pods in enumerate(expected)
    ]


def test_a_replaced_pod_leaves_no_trace_in_the_table():
    earlier = {member.uid: at for at, member in enumerate(rank([ascend(1), ascend(2)]))}
    table = rank_table(assembly_of(TWO_PODS, rank([ascend(2), ascend(3)], kept=earlier)))
    servers = [(server["server_id"], [chip["rank_id"] for chip in server["device"]]) for server in table["server_list"]]
    assert servers == [("uid-p3", ["0", "1"]), ("uid-p2", ["2", "3"])]


def test_chips_of_one_super_pod_need_no_address():
    members = [ascend(at, addressed=False, super_pod=True, chips_per_super_pod=4) for at in (1, 2)]
    first = rank_table(assembly_of(TWO_PODS, members))["server_list"][0]["device"][0]
    assert first == {"device_id": "4", "super_device_id": "914", "rank_id": "0"}


BLOCKED = {
    "a pod whose chips are not listed": ([ascend(1), ascend(2, chips=())], "pod p2 has listed 0 of its 2 chips"),
    "no pod's chips are listed": ([ascend(1, chips=()), ascend(2, chips=())], "pod p1 has listed 0 of its 2 chips"),
    "a chip with no address": ([ascend(1), ascend(2, addressed=False)], "chip 4 of pod p2 has no address"),
    "no address between super pods": (
        [ascend(at, addressed=False, super_pod=True, chips_per_super_pod=2) for at in (1, 2)],
        "chip 4 of pod p1 has no address",
    ),
    "super pods of two sizes": ([ascend(1, chips_per_super_pod=2), ascend(2)], "p1 and p2 differ in sp-block"),
    "a server with no name": ([ascend(1), ascend(2, host_is_server=True, host_ip="")], "p2 has no host address"),
}


@pytest.mark.parametrize(("members", "expected"), BLOCKED.values(), ids=list(BLOCKED))
def test_no_table_is_built_from_half_the_facts(members, expected):
    assert expected in awaited(TWO_PODS, members)
    with pytest.raises(InvalidInput, match=expected):
        rank_table(assembly_of(TWO_PODS, members))


NEEDS = {
    "other makes": (TWO_PODS, {"vendor": "nvidia", "chips": ()}, False),
    "a spec that declines it": (spec_of(2, tensor=4, options={"rankTable": "none"}), {"addressed": False}, False),
    "unlisted chips that work alone": (spec_of(2, data=4), {"chips": ()}, False),
    "listed chips that work alone": (spec_of(2, data=4), {}, True),
}


@pytest.mark.parametrize(("spec", "fields", "expected"), NEEDS.values(), ids=list(NEEDS))
def test_who_gets_a_table(spec, fields, expected):
    members = [ascend(at, **fields) for at in (1, 2)]
    assert (assembly_of(spec, members).needs_rank_table, awaited(spec, members)) == (expected, "")
