"""A short, repeatable pass over every target. `make fuzz` is the long one."""

import re
import sys
from pathlib import Path

import pytest

import moorage
from tests.fuzz.target import fuzz
from tests.fuzz.targets import TARGETS

SOURCE = Path(moorage.__file__).parent
DECODES = re.compile(
    r"json\.(decode|loads|Decoder)\b|yaml\.\w*load|msgspec\.convert|parse_(json|yaml)\(|decode_field\(|csv\.reader"
    r"|fromisoformat|FromString\("
)
WITHOUT_A_TARGET = {
    "assembler/copies.py": "It compares two specs that the API server has checked against their schema",
    "assembler/tokens.py": "The API server has checked the token's signature",
    "cli/crds.py": "The package's own files",
    "cli/names.py": "Completion, which is silent on any error from the reader that `kubeconfig` covers",
    "cli/output.py": "What it has just encoded",
    "doctor/checks/crds.py": "The package's own files",
    "drivers/host.py": "From its own parent process",
    "drivers/isolated.py": "From its own child process",
    "kube/reviews.py": "The API server's verdict",
    "launch/client.py": "Behind a socket, in tests/launch",
    "launch/rank_tables.py": "Behind a socket, in tests/launch",
    "sandbox/audit.py": "What the sandbox's own scheduler wrote",
    "sandbox/crds.py": "The package's own files",
    "sandbox/local_pods.py": "A token from the sandbox's own API server",
    "scheduler/healing/brake.py": "The scheduler's own record, of a fixed type",
}
EXAMPLES = 60


@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_damaged_input_gives_a_sound_value_or_a_clear_error(target):
    for sample in target.samples:
        target.use(target.write(sample))
    assert fuzz(target, seed=0, examples=EXAMPLES)[True], "no input got past the parser"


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
