import stat

import pytest

from moorage.model.errors import InvalidInput
from moorage.sandbox.export import check_destination, exported_kubeconfig


def test_the_copy_is_private_and_lasts_as_long_as_the_sandbox(tmp_path):
    path = tmp_path / "config"
    with exported_kubeconfig(b"ours", path):
        assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"ours", 0o600)
    assert not path.exists()


def test_a_copy_that_was_edited_is_kept(tmp_path):
    path = tmp_path / "config"
    with exported_kubeconfig(b"ours", path):
        path.write_bytes(b"ours and theirs")
    assert path.read_bytes() == b"ours and theirs"


def test_a_link_is_not_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    with pytest.raises(InvalidInput, match="link exists"):
        check_destination(tmp_path / "link")
    assert not (tmp_path / "target").exists()


def test_a_missing_directory_is_named(tmp_path):
    with pytest.raises(InvalidInput, match="absent/config: No such file"):
        check_destination(tmp_path / "absent/config")
