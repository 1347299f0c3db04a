import json
import re
from pathlib import Path

import pytest

from moorage.dialects.fault_policy import read_policy
from moorage.health.policy import BUILT_IN, Frequency, Resets
from moorage.model.errors import InvalidInput
from moorage.model.health import Level, Scope


def test_nothing_said_is_the_built_in_policy():
    assert read_policy({}) == read_policy({"policy.yaml": "# later\n", "PollInterval": "300"}) == BUILT_IN


def test_the_documented_example_merges_over_the_built_ins():
    page = (Path(__file__).parents[2] / "docs/fault-policy.md").read_text()
    policy = read_policy({"policy.yaml": page.split("```yaml")[1].split("```")[0]})
    assert policy.reset == Resets()
    assert {"Xid-48", "Xid-31"} <= policy.frequency.keys()


def test_ascends_files_replace_their_parts_and_our_own_wins():
    rule = {"EventId": ["80e18005"], "TimeWindow": 60, "Times": 2, "FaultHandling": "ManuallySeparateNPU"}
    policy = read_policy(
        {
            "faultCode.json": json.dumps({"RestartNPUCodes": ["a2301001", "020001002"]}),
            "faultCustomization.json": json.dumps({"FaultFrequency": [rule, {**rule, "Times": 9}]}),
            "SwitchFaultCode.json": json.dumps({"SubHealthFaultCodes": ["[0x08520003,na,npu,na]"]}),
            "policy.yaml": "levels: {A2301001: Record}",
        }
    )
    levels = [policy.level(code, Scope.CHIP, None) for code in ("A2301001", "20001002", "80E00209", "Xid-48")]
    assert levels == [Level.RECORD, Level.RESET, Level.ISOLATE, Level.RESET]
    assert policy.frequency.keys() == {"80E18005", "Xid-48"}
    assert not policy.duration
    assert policy.frequency["80E18005"] == Frequency(times=2, window_seconds=60, level=Level.QUARANTINE)
    assert policy.switch == {"[0x08520003,na,npu,na]": Level.DEGRADED}


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("faultCode.json", '{"RestartNPUCodes": ["A2301001"], "SeparateNPUCodes": ["a2301001"]}', "under two levels"),
        ("faultCode.json", "{", "not JSON"),
        ("faultCode.json", "{}", "no list of codes"),
        ("faultCustomization.json", '{"FaultDuration": [{}]}', "EventId"),
        ("policy.yml", "", "not one of"),
        ("policy.yaml", "levels: {Xid-48: Explode}", "'Explode'"),
        ("policy.yaml", "levels: {Xid48: Record}", "not a fault code"),
        ("policy.yaml", "levels: {81078603: Record}", "in quotes"),
        ("policy.yaml", "reset: {enable: true}", "enable"),
        ("policy.yaml", "reset: {idleSeconds: .nan}", "reset.idleSeconds"),
    ],
)
def test_a_bad_policy_names_its_key_and_cause(key, text, cause):
    with pytest.raises(InvalidInput, match=f"^{key}: .*{re.escape(cause)}"):
        read_policy({key: text})
