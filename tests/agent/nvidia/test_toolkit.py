import json
from pathlib import Path

import pytest
import yaml

from moorage.agent.nvidia.toolkit import Toolkit
from moorage.model.errors import InvalidInput

SPEC = (Path(__file__).parent / "nvidia.yaml").read_text()
AS_JSON = json.dumps(yaml.safe_load(SPEC), indent="\t")


@pytest.fixture
def toolkit(tmp_path):
    for name in ("etc", "run"):
        (tmp_path / name).mkdir()
    return Toolkit([str(tmp_path / name) for name in ("etc", "absent", "run")])


def nodes(toolkit):
    return [node.path for node in toolkit.common().nodes]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"), [("gpus.yaml", SPEC.replace("\n", "\r\n")), ("gpus.json", AS_JSON)], ids="yj"
)
def test_a_spec_is_known_by_its_kind(toolkit, tmp_path, name, text, encoding):
    (tmp_path / "etc" / name).write_bytes(text.encode(encoding))
    assert nodes(toolkit) == ["/dev/nvidiactl", "/dev/nvidia-uvm"]


def test_other_files_are_passed_over(toolkit, tmp_path):
    (tmp_path / "run/ticket.json").write_text('{"kind": "moorage.dev/ticket", "devices": []}')
    (tmp_path / "run/management.yaml").write_text(SPEC.replace("kind: ", "kind: management."))
    (tmp_path / "run/broken.json").write_text("{")
    (tmp_path / "run/folder.yaml").mkdir()
    (tmp_path / "run/nvidia.yaml.old").write_text(SPEC)
    assert toolkit.common() is None


def test_changes_are_followed_and_the_later_directory_wins(toolkit, tmp_path):
    (tmp_path / "etc/nvidia.yaml").write_text(SPEC)
    assert toolkit.common() is toolkit.common()
    for name in ("new", "newer"):
        (tmp_path / "run/nvidia.yaml").write_text(SPEC.replace("nvidiactl", name))
        assert nodes(toolkit)[0] == f"/dev/{name}"
    (tmp_path / "run/nvidia.yaml").unlink()
    assert nodes(toolkit)[0] == "/dev/nvidiactl"


@pytest.mark.parametrize("node", ["nvidia1", "nvidia-caps/nvidia-cap1", "dri/card0"])
def test_no_gpu_comes_with_the_common_nodes(toolkit, tmp_path, node):
    (tmp_path / "etc/nvidia.yaml").write_text(SPEC.replace("nvidiactl", node))
    assert nodes(toolkit) == ["/dev/nvidia-uvm"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("nvidia.yaml", "", "no kind"),
        ("gpus.json", AS_JSON[:200], "line"),
        ("gpus.yaml", SPEC.partition("  mounts:")[0], "mounts"),
        ("gpus.yaml", SPEC.replace("containerPath: /", "containerPath: "), "containerPath"),
    ],
    ids=["empty", "cut", "no mounts", "relative"],
)
def test_a_broken_spec_is_named_with_its_cure(toolkit, tmp_path, name, text, cause):
    (tmp_path / "etc" / name).write_text(text)
    with pytest.raises(InvalidInput, match=f"{name} cannot be read .*{cause}.*nvidia-ctk"):
        toolkit.common()


@pytest.mark.parametrize(("option", "writable"), [("RO", False), ("rw", True)])
def test_the_hosts_files_are_read_only_unless_the_spec_says_otherwise(toolkit, tmp_path, option, writable):
    (tmp_path / "etc/nvidia.yaml").write_text(SPEC.replace("[ro,", f"[{option},"))
    assert {mount.writable for mount in toolkit.common().mounts} == {writable}
