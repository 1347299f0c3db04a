import pytest

from moorage.model.errors import InvalidInput
from moorage.scheduler.webhook import LauncherSource
from tests.support.certificates import Authority

URL = "https://assembler:8443"


def test_pods_get_the_last_good_ca(tmp_path, caplog):
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    source, first = LauncherSource("image", URL, old.ca_file), old.ca_file.read_text()
    for unusable in (first[:100], "", first + new.server().key_file.read_text()):
        old.ca_file.write_text(unusable)
        assert source().assembler_ca == first
    assert len(caplog.records) == 2  # One for each cause.
    old.ca_file.write_text(new.ca_file.read_text())
    assert source().assembler_ca == new.ca_file.read_text()


def test_settings_that_no_launcher_could_use_are_refused_at_the_start(tmp_path):
    with pytest.raises(InvalidInput, match="Use https beyond loopback"):
        LauncherSource("image", "http://assembler", None)
    with pytest.raises(InvalidInput, match="cannot read"):
        LauncherSource("image", URL, tmp_path / "absent")
