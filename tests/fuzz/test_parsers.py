"""A short, repeatable pass over every target. `make fuzz` is the long one."""

import re
import sys
from pathlib import Path

import pytest

import moorage
from tests.fuzz.target import Stuck, Target, fuzz
from tests.fuzz.targets import TARGETS

SOURCE = Path(moorage.__file__).parent
DECODES = re.compile(
    r"json\.(decode|loads|Decoder)\b|yaml\.\w*load|msgspec\.convert|parse_(json|yaml)\(|decode_field\(|csv\.reader"
    r"|fromisoformat|FromString\(|decode_(annotation|status)\(|read_answer\("
)
WITHOUT_A_TARGET = {
    "assembler/copies.py": "It compares two specs that the API server has checked against their schema",
    "assembler/routing.py": "A pod, with the reader and the type that `instance-member` covers",
    "assembler/steward.py": "An Instance, with the reader and the type that `instance` covers",
    "cli/crds.py": "The package's own files",
    "cli/names.py": "Completion, which is silent on any error from the reader that `kubeconfig` covers",
    "cli/output.py": "What it has just encoded",
    "doctor/checks/crds.py": "The package's own files",
    "doctor/gather.py": "A pod, with the reader and the type that `instance-member` covers",
    "drivers/host.py": "From its own parent process",
    "drivers/isolated.py": "From its own child process",
    "sandbox/audit.py": "What the sandbox's own scheduler wrote",
    "sandbox/crds.py": "The package's own files",
    "sandbox/local_pods.py": "A token from the sandbox's own API server",
    "scheduler/binding/locks.py": "A node's metadata. `lock` covers the text of the locks in it",
    "scheduler/defrag/command.py": "A Defrag, of the type that `queues-and-moves` covers",
    "scheduler/gangs/writer.py": "Only the metadata that the API server gave to what it has just written",
}
EXAMPLES = 60


@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_damaged_input_gives_a_sound_value_or_a_clear_error(target):
    for sample in target.samples:
        target.use(target.write(sample))
    assert fuzz(target, seed=0, examples=EXAMPLES)[True], "no input got past the parser"


def test_a_parser_that_never_ends_is_stopped_with_its_input(monkeypatch):
    def spin(_data):
        while True:
            pass

    monkeypatch.setattr("tests.fuzz.target._PATIENCE_SECONDS", 0.01)
    with pytest.raises(Stuck, match="no end to the input b"):
        fuzz(Target(spin, [{"a": 1}]), seed=0, examples=1)


_DEEP = b"[" * 20_000 + b"]" * 20_000
RARE = {
    "a lease of less than no time": ("lease", b'{"holderIdentity": "rival", "leaseDurationSeconds": -2}', False),
    "a lease without end": ("lease", b'{"holderIdentity": "rival", "leaseDurationSeconds": %d}' % 10**400, False),
    "a review that is nested too deeply": ("token-review", b'{"status": {"a": %s}}' % _DEEP, False),
    "a good token's claims need not be readable": ("token-claims", b'{"sub": %s}' % _DEEP, True),
    "a record number without end": ("kernel-log", b"4,%s,9,-;NVRM: Xid (0000:3b:00): 79,\n" % (b"9" * 5000), True),
}


@pytest.mark.parametrize(("name", "data", "accepted"), RARE.values(), ids=list(RARE))
def test_input_that_a_short_pass_would_miss(name, data, accepted):
    assert TARGETS[name].accepts(data) == accepted


def test_every_module_that_decodes_is_run_by_some_target():
    ran, before = set(), sys.getprofile()
    sys.setprofile(lambda frame, _event, _argument: frame.f_code.co_name == "<module>" or ran.add(frame.f_code))
    try:
        for target in TARGETS.values():
            for sample in target.samples:
                target.use(target.write(sample))
    finally:
        sys.setprofile(before)
    unreached = set(SOURCE.rglob("*.py")) - {Path(code.co_filename) for code in ran}
    decoders = {path.relative_to(SOURCE).as_posix() for path in unreached if DECODES.search(path.read_text())}
    assert not decoders - WITHOUT_A_TARGET.keys(), "Add a target, or say above why none is needed."
    assert not WITHOUT_A_TARGET.keys() - decoders, "These need no excuse any more."
