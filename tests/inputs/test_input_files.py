import os
from pathlib import Path

import pytest

from moorage.inputs.files import LARGEST_FILE_BYTES, read_file


def test_a_file_is_read_up_to_the_limit_and_refused_past_it(tmp_path):
    (path := tmp_path / "sparse").touch()
    os.truncate(path, LARGEST_FILE_BYTES)
    assert len(read_file(path)) == LARGEST_FILE_BYTES
    os.truncate(path, LARGEST_FILE_BYTES + 1)
    with pytest.raises(OSError, match="larger than the limit of 16 MiB"):
        read_file(path)


def test_an_endless_file_is_refused_and_an_empty_device_is_empty():
    with pytest.raises(OSError, match="larger than the limit of 99 bytes"):
        read_file(Path("/dev/zero"), limit_bytes=99)
    assert read_file(Path("/dev/null")) == b""


def test_a_pipe_that_nobody_writes_to_is_refused_without_waiting(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(OSError, match="It is a pipe"):
        read_file(path)


def test_a_shell_may_give_a_pipe_where_that_is_allowed():
    reading, writing = os.pipe()
    os.write(writing, b"text")
    os.close(writing)
    assert read_file(Path(f"/dev/fd/{reading}"), pipe=True) == b"text"
    os.close(reading)


def test_a_name_that_no_file_can_have_fails_like_any_other():
    with pytest.raises(OSError, match="null character"):
        read_file(Path("a\0b"))
