import platform

import pytest

from moorage.model.errors import InvalidInput
from moorage.sandbox.binaries import PROGRAMS, UnsupportedPlatform, find_binaries


@pytest.fixture(autouse=True)
def _private_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("MOORAGE_KUBE_BIN", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def with_programs(directory):
    directory.mkdir(parents=True)
    for name in PROGRAMS:
        (directory / name).touch(mode=0o755)
    return directory


def pretend_to_be(monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)


def test_a_named_directory_beats_the_variable_which_beats_the_cache(monkeypatch, tmp_path):
    cached = with_programs(tmp_path / "cache/moorage/kubernetes-1.34/bin")
    assert find_binaries().path("etcd") == cached / "etcd"
    monkeypatch.setenv("MOORAGE_KUBE_BIN", str(with_programs(tmp_path / "variable")))
    assert find_binaries().directory == tmp_path / "variable"
    assert find_binaries(with_programs(tmp_path / "named")).directory == tmp_path / "named"


def test_a_relative_directory_still_works_from_another_working_directory(monkeypatch, tmp_path):
    named = with_programs(tmp_path / "named")
    monkeypatch.chdir(tmp_path)
    assert find_binaries(named.relative_to(tmp_path)).directory == named


def test_missing_and_unrunnable_programs_are_named(tmp_path):
    named = with_programs(tmp_path / "named")
    (named / "etcd").unlink()
    (named / "kubectl").chmod(0o644)
    with pytest.raises(InvalidInput, match=r"named lacks these executables: etcd, kubectl\."):
        find_binaries(named)


def test_a_wrong_variable_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("MOORAGE_KUBE_BIN", str(tmp_path / "absent"))
    with pytest.raises(InvalidInput, match=r"unset \$MOORAGE_KUBE_BIN"):
        find_binaries()


def test_a_damaged_cache_says_what_to_delete(tmp_path):
    (with_programs(tmp_path / "cache/moorage/kubernetes-1.34/bin") / "etcd").unlink()
    with pytest.raises(InvalidInput, match=r"Delete \S+kubernetes-1.34 to have them fetched again"):
        find_binaries()


@pytest.mark.parametrize(("system", "machine"), [("Darwin", "arm64"), ("Linux", "aarch64")])
def test_a_platform_with_no_published_builds_needs_its_own_binaries(monkeypatch, tmp_path, system, machine):
    pretend_to_be(monkeypatch, system, machine)
    with pytest.raises(UnsupportedPlatform, match=f"{system} on {machine}.*MOORAGE_KUBE_BIN"):
        find_binaries()
    assert find_binaries(with_programs(tmp_path / "own")).directory == tmp_path / "own"


def test_windows_is_unsupported_even_with_binaries(monkeypatch, tmp_path):
    pretend_to_be(monkeypatch, "Windows", "AMD64")
    with pytest.raises(UnsupportedPlatform, match="WSL"):
        find_binaries(with_programs(tmp_path / "own"))
