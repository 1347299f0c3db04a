import pytest

from moorage.agent.settings import load_settings, read_settings
from moorage.agent.state import StateFile
from moorage.drivers.protocol import Found
from moorage.model.errors import InvalidInput
from tests.support.tables import cases


def test_later_entries_win_and_a_nodes_devices_follow_the_general_ones():
    text = """
    slots: 2
    devices: [{match: [Z1], slots: 3}]
    nodes:
      - {labels: {pool: a}, slots: 4, devices: [{match: [1], slots: 5}]}
      - {names: [n], labels: {pool: b}, slots: 6}
    """
    settings = read_settings(text, "n", {"pool": "a"})
    devices = [
        Found(id=str(index), index=index, model=model, memory_mib=1) for index, model in enumerate(["Z1", "Z1", "Z2"])
    ]
    assert [settings.sharing_of(found).slots for found in devices] == [3, 5, 4]
    assert read_settings(text, "other", {"pool": "b"}).slots == 2


@cases(
    "text, saying",
    {
        "a misspelt key": ("slot: 4", "unknown field `slot`"),
        "no slots": ("slots: 0", r"\$\.slots"),
        "a scaling that is no number": ("memoryScaling: .nan", "memoryScaling"),
        "an unknown route": ("handoff: env", "handoff"),
        "another node's mistake": ("nodes: [{names: [other], slots: -1}]", r"nodes\[0\].*slots"),
        "an entry for no node": ("nodes: [{slots: 1}]", "by names or by labels"),
        "a resource with no domain": ("resources: {nvidia.com/gpu: gpu}", "'gpu', which is no resource name"),
        "a list": ("- slots: 1", "one YAML mapping"),
    },
)
def test_a_mistake_names_the_file_and_the_key(tmp_path, text, saying):
    (file := tmp_path / "agent.yaml").write_text(text)
    with pytest.raises(InvalidInput, match=f"agent.yaml: .*{saying}"):
        load_settings(file, "n", {})


def test_a_garbled_state_file_is_put_aside_and_a_later_version_is_left_alone(tmp_path):
    (path := tmp_path / "state.json").write_text('{"version":1,"content":[1')
    assert StateFile(path, list[int]).load() is None
    assert [each.name for each in tmp_path.iterdir()] == ["state.garbled"]
    StateFile(path, list[int]).save([1])
    assert (path.read_text(), StateFile(path, list[int]).load()) == ('{"version":1,"content":[1]}', [1])
    path.write_text('{"version":2,"content":{}}')
    with pytest.raises(InvalidInput, match="has version 2"):
        StateFile(path, list[int]).load()
    assert path.exists()


def test_an_index_matches_with_or_without_quotes():
    settings = read_settings('devices: [{match: ["1", 2], excluded: true}]', "n", {})
    devices = [Found(id=f"GPU-{index}", index=index, model="Z1", memory_mib=1) for index in range(3)]
    assert [settings.sharing_of(found) is None for found in devices] == [False, True, True]
