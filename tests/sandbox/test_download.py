"""The real installer, against a conda channel in a directory."""

import hashlib
import io
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.sandbox.download import DownloadFailed, install_once

ARCHIVE = "tools-1.0-0.tar.bz2"


@pytest.fixture
def channel(tmp_path):
    """Holds one package, `tools`, with the programs `wanted` and `surplus`."""
    record = {"name": "tools", "version": "1.0", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    programs = {"bin/wanted": "wanted", "bin/surplus": "surplus"}
    paths = {"paths_version": 1, "paths": [{"_path": path, "path_type": "hardlink"} for path in programs]}
    files = {"info/index.json": json.dumps(record), "info/paths.json": json.dumps(paths), **programs}
    subdir = tmp_path / "channel/noarch"
    subdir.mkdir(parents=True)
    with tarfile.open(subdir / ARCHIVE, "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    packed = (subdir / ARCHIVE).read_bytes()
    record |= {"size": len(packed), "sha256": hashlib.sha256(packed).hexdigest()}
    (subdir / "repodata.json").write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": {ARCHIVE: record}}))
    return subdir.parent


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "cache/kit"


def install(prefix, channel, package="tools"):
    install_once(prefix, packages=[package], programs={"wanted"}, channel=channel.as_uri())


def installed(prefix):
    return {program.name: program.read_text() for program in (prefix / "bin").iterdir()}


def test_only_the_wanted_programs_are_kept(prefix, channel):
    install(prefix, channel)
    assert installed(prefix) == {"wanted": "wanted"}
    assert {entry.name for entry in prefix.parent.iterdir()} == {"kit", "kit.lock"}


def test_of_several_callers_at_once_one_downloads(prefix, channel, capsys):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: install(prefix, channel), range(4)))
    assert installed(prefix) == {"wanted": "wanted"}
    assert capsys.readouterr().err.count("Fetching tools") == 1


def test_what_an_interrupted_run_left_is_not_used(prefix, channel):
    leftover = prefix.with_name("kit.partial") / "prefix/lib/half-written"
    leftover.parent.mkdir(parents=True)
    leftover.touch()
    install(prefix, channel)
    assert installed(prefix) == {"wanted": "wanted"}
    assert not (prefix / "lib").exists()


def test_a_truncated_package_installs_nothing_and_the_next_try_works(prefix, channel):
    archive = channel / "noarch" / ARCHIVE
    whole = archive.read_bytes()
    archive.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(DownloadFailed, match="cannot fetch tools"):
        install(prefix, channel)
    assert not prefix.exists()
    archive.write_bytes(whole)
    install(prefix, channel)
    assert installed(prefix) == {"wanted": "wanted"}


def test_a_package_that_the_channel_lacks_is_named(prefix, channel):
    with pytest.raises(DownloadFailed, match=r"(?s)cannot fetch absent.*MOORAGE_KUBE_BIN"):
        install(prefix, channel, package="absent")


def test_a_channel_that_is_not_there_is_named(prefix, tmp_path):
    with pytest.raises(DownloadFailed, match=r"from file:\S+/nowhere"):
        install(prefix, tmp_path / "nowhere")


def test_a_cache_that_cannot_be_created_names_the_way_out(prefix, channel):
    prefix.parent.touch()
    with pytest.raises(DownloadFailed, match="XDG_CACHE_HOME"):
        install(prefix, channel)
