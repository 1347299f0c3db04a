import errno
import os
from pathlib import Path

import pytest

from moorage.replay.files import CannotWrite, check_outputs, placements_csv, pods_csv, write_file
from moorage.replay.result import Placement
from moorage.replay.trace import SkippedRow, read_pods
from tests.support.traces import pod


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "input.csv").write_text("kept")
    (tmp_path / "soft.csv").symlink_to("input.csv")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "input.csv")
    (tmp_path / "sub").mkdir()
    return tmp_path


REFUSED = {
    "the input itself": (["sub/../input.csv"], "it is an input"),
    "a symbolic link to the input": (["soft.csv"], "it is an input"),
    "a hard link to the input": (["hard.csv"], "it is an input"),
    "one path for two outputs": (["out.csv", "sub/../out.csv"], "it is named for two outputs"),
    "a directory": (["sub"], "it is a directory"),
    "a missing directory": (["absent/out.csv"], "its directory does not exist"),
    "a file in place of a directory": (["input.csv/out.csv"], "Not a directory"),
}


@pytest.mark.parametrize(("names", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_an_output_that_cannot_or_must_not_be_written_is_refused(folder, names, cause):
    with pytest.raises(CannotWrite, match=cause):
        check_outputs([folder / name for name in names], [folder / "input.csv"])


def test_checking_leaves_nothing_behind(tmp_path):
    check_outputs([tmp_path / "out.csv"], [])
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def fill_disk(path, data):
        path.write_text(data[:1].decode())
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    out = tmp_path / "out.csv"
    out.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    with pytest.raises(CannotWrite, match="No space left"):
        write_file(out, "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": "old"}


def test_replacing_a_file_keeps_its_mode_and_the_links_to_it(folder):
    (folder / "input.csv").chmod(0o640)
    write_file(folder / "soft.csv", "new")
    assert (folder / "input.csv").read_text() == "new"
    assert (folder / "input.csv").stat().st_mode & 0o777 == 0o640


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        check_outputs([pipe], [])
        write_file(pipe, "rows")
        assert reader.read() == "rows"


def test_skipped_pods_keep_their_place_as_unplaced():
    placements = [Placement("a, b", "n1", (0, 3)), Placement("c")]
    skipped = [SkippedRow(name, position, "") for name, position in [("w", 0), ("", 1), ("x", 1), ("y", 2), ("z", 9)]]
    assert placements_csv(placements, skipped) == 'name,node,gpus\nw,,\n"a, b",n1,0|3\nx,,\nc,,\ny,,\nz,,\n'


def test_written_pods_read_back_the_same(tmp_path):
    pods = [pod('say "é", twice', 2, 250, models={"T4", "A10"}), pod("plain", 0)]
    write_file(tmp_path / "pods.csv", pods_csv(pods))
    assert read_pods(tmp_path / "pods.csv") == (pods, [])
