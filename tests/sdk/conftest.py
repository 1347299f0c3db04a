import pytest

from moorage.kube.resources import GANGS, LEASES
from tests.sdk.playing import PlayedScheduler, end_session


@pytest.fixture
def scheduler(live, installed_crds, tmp_path, monkeypatch):
    """The real API server, where the test writes what the scheduler would. A new KUBECONFIG is a new connection."""
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_bytes(live.plane.kubeconfig.read_bytes())
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    yield PlayedScheduler(live)
    end_session()
    live.remove(GANGS)
    live.remove(LEASES)
