import json
import os
import stat
from pathlib import Path

import pytest

from moorage.agent.handoff import store
from moorage.agent.handoff.cdi import CdiRoute
from moorage.agent.handoff.directory import DirectoryRoute
from moorage.agent.outfits import DeviceNode, File, Folder, Hook, Mount, Outfit, Refusal, Standing
from moorage.model.errors import InvalidInput
from tests.support.kubelet import note_node

TICKET = "a" * 32
CACHE = Outfit(folders=(Folder("/cache", {"seed": "1"}, writable=True),))


@pytest.fixture
def cdi(tmp_path):
    return CdiRoute(tmp_path / "cdi", tmp_path / "state")


@pytest.fixture
def directory(tmp_path):
    return DirectoryRoute(tmp_path / "state", note_node)


@pytest.fixture(params=["cdi", "directory"])
def route(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "state/tickets/v1" / TICKET


def promise_of(route, outline):
    return route.promiser(Standing(blindfold={"VISIBLE": "void"}, outline=outline))(TICKET)


def fill(route, outfit, outline=None, beside=()):
    return route.fill(TICKET, promise_of(route, outline or outfit), outfit, beside)


def test_a_spec_has_all_of_the_outfit(cdi, tmp_path, home):
    outfit = Outfit(
        env={"LIMIT": "a=b"},
        nodes=(DeviceNode("/dev/card0", "/dev/card3"),),
        mounts=(Mount("/driver", "/opt/driver"),),
        folders=CACHE.folders,
        files=(File("/etc/preload", "lib.so\n"),),
        hooks=(Hook("createContainer", "/bin/hook", ("hook", "link")),),
    )
    fill(cdi, outfit)
    (spec,) = (tmp_path / "cdi").iterdir()
    edits = {
        "env": ["LIMIT=a=b"],
        "deviceNodes": [{"path": "/dev/card0", "hostPath": "/dev/card3", "permissions": "rw"}],
        "mounts": [
            {"containerPath": "/cache", "hostPath": f"{home}/mounts/0", "options": ["rw", "bind"]},
            {"containerPath": "/driver", "hostPath": "/opt/driver", "options": ["ro", "bind"]},
            {"containerPath": "/etc/preload", "hostPath": f"{home}/mounts/2", "options": ["ro", "bind"]},
        ],
        "hooks": [{"hookName": "createContainer", "path": "/bin/hook", "args": ["hook", "link"], "env": []}],
    }
    devices = [{"name": TICKET, "containerEdits": edits}]
    assert json.loads(spec.read_text()) == {"cdiVersion": "0.5.0", "kind": "moorage.dev/ticket", "devices": devices}
    assert (home / "mounts/2").read_text() == "lib.so\n"


def test_an_empty_outfit_still_makes_a_valid_spec(cdi, tmp_path):
    fill(cdi, Outfit())
    assert json.loads(next((tmp_path / "cdi").iterdir()).read_text())["devices"][0]["containerEdits"]


def test_two_resources_may_not_disagree_on_a_variable(cdi):
    with pytest.raises(Refusal, match="variable VISIBLE"):
        fill(cdi, Outfit(env={"VISIBLE": "0"}), beside=[Outfit(env={"VISIBLE": "1"})])


def test_filling_again_keeps_what_the_container_wrote(route, home):
    assert fill(route, CACHE)
    (cache,) = (home / "mounts").iterdir()
    (cache / "seed").write_text("2")
    assert not fill(route, CACHE)
    assert (cache / "seed").read_text() == "2"


def test_what_an_earlier_boot_wrote_is_made_again(route, monkeypatch):
    fill(route, CACHE)
    monkeypatch.setattr(store, "_boot", lambda: "next")
    assert fill(route, CACHE)


def test_a_link_that_the_container_left_is_not_followed(route, home, tmp_path):
    (outside := tmp_path / "outside").write_text("kept")
    fill(route, CACHE)
    (seed,) = home.glob("mounts/*/seed")
    seed.unlink()
    seed.symlink_to(outside)
    assert fill(route, Outfit(folders=(Folder("/cache", {"seed": "3"}, writable=True),)))
    assert seed.read_text() == "3"
    route.remove(TICKET)
    assert outside.read_text() == "kept"


def test_modes_do_not_depend_on_the_umask(route, home):
    before = os.umask(0o077)
    try:
        fill(route, CACHE)
    finally:
        os.umask(before)
    (seed,) = home.glob("mounts/*/seed")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (seed, seed.parent, home.parent)] == [0o644, 0o777, 0o700]


def test_a_folder_has_mount_points_for_what_lies_inside_it(route, home, tmp_path):
    fill(route, Outfit(folders=(Folder("/a"),), files=(File("/a/b/c", "x"),), mounts=(Mount("/a/d", str(tmp_path)),)))
    (folder,) = home.glob("mounts/0*")
    assert (folder / "b/c").is_file()
    assert (folder / "d").is_dir()


def test_a_failed_fill_hands_nothing_out_and_can_be_swept(route, home):
    with pytest.raises(Refusal, match="leads out"):
        fill(route, Outfit(folders=(Folder("/a", {"../../../x": ""}),)))
    assert not route.is_filled(TICKET)
    assert route.tickets() == {TICKET}
    route.remove(TICKET)
    assert list(home.parent.iterdir()) == []


def test_only_tickets_are_listed_or_removed(route, tmp_path, home):
    fill(route, CACHE)
    (home.parent / "notes").mkdir()
    (tmp_path / "cdi").mkdir(exist_ok=True)
    (tmp_path / "cdi/nvidia.json").touch()
    assert route.tickets() == {TICKET}
    with pytest.raises(InvalidInput, match="not a ticket"):
        route.remove("..")


def test_the_outline_is_filled_or_left_empty_with_the_right_kind(directory, tmp_path, home):
    driver = Mount("/driver", str(tmp_path))
    outline = Outfit(
        env={"SAME": "1", "VISIBLE": "all"},
        mounts=(driver, Mount("/unused", str(tmp_path)), Mount("/lib.so", __file__)),
        folders=CACHE.folders,
        files=(File("/preload", "not this"),),
    )
    promise = promise_of(directory, outline)
    assert promise.env == {"SAME": "1", "VISIBLE": "void"}
    assert not home.exists()
    nodes = (DeviceNode("/dev/caps/cap1", "/dev/null"),)
    directory.fill(TICKET, promise, Outfit(env={"NOT": "carried"}, nodes=nodes, mounts=(driver,)))
    at = {mount.path: Path(mount.host_path) for mount in promise.mounts}
    assert at["/driver"].resolve() == tmp_path
    assert list(at["/unused"].iterdir()) == list(at["/cache"].iterdir()) == []
    assert at["/lib.so"].read_text() == at["/preload"].read_text() == ""
    assert (home / "dev/caps/cap1").read_text() == "/dev/null"


@pytest.mark.parametrize(
    ("outfit", "text"),
    [
        (Outfit(files=(File("/new", ""),)), "needs /new"),
        (Outfit(mounts=(Mount("/cache", "/opt"),)), "set up as writable"),
        (Outfit(folders=(Folder("/cache"),)), "set up as writable"),
        (Outfit(hooks=(Hook("createContainer", "/bin/hook"),)), "hook /bin/hook"),
        (Outfit(nodes=(DeviceNode("/card", "/dev/null"),)), "outside /dev"),
        (Outfit(nodes=(DeviceNode("/dev/../../card", "/dev/null"),)), "leads out"),
        (Outfit(nodes=(DeviceNode("/dev/card", "/dev/no-such-card"),)), "cannot be found"),
    ],
)
def test_what_a_directory_cannot_carry_is_refused(directory, outfit, text):
    with pytest.raises(Refusal, match=text):
        fill(directory, outfit, CACHE)
    assert not directory.is_filled(TICKET)


def test_a_device_node_copies_the_hosts(tmp_path, monkeypatch):
    made = []
    monkeypatch.setattr(os, "mknod", lambda path, *numbers: (made.append(numbers), path.touch()))
    monkeypatch.setattr(os, "chown", lambda _, *owner: made.append(owner))
    route = DirectoryRoute(tmp_path)
    fill(route, Outfit(nodes=(DeviceNode("/dev/card", "/dev/zero"),)))
    zero = Path("/dev/zero").stat()
    assert made == [(zero.st_mode, zero.st_rdev), (zero.st_uid, zero.st_gid)]
    with pytest.raises(Refusal, match="is not a device"):
        fill(route, Outfit(nodes=(DeviceNode("/dev/card", __file__),)))
