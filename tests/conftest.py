import logging
import signal

import pytest

from moorage.sandbox.binaries import find_binaries
from moorage.sandbox.control_plane import ControlPlane
from tests.support.live import LiveCluster


def pytest_configure():
    # A shell starts background jobs with SIGINT ignored, and the commands that tests interrupt would inherit that.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def binaries():
    """etcd and Kubernetes: from $MOORAGE_KUBE_BIN, or fetched once into the user's cache."""
    return find_binaries()


@pytest.fixture(scope="session")
def control_plane(binaries):
    """A real API server with no controllers. Every test shares it, so each removes what it creates."""
    with ControlPlane(binaries, controllers=False) as plane:
        yield plane


@pytest.fixture
def live(control_plane):
    cluster = LiveCluster(control_plane)
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def installed_crds(control_plane):
    """Installs the CRDs on the shared control plane, where they stay for all later tests."""
    LiveCluster(control_plane).install_crds()


@pytest.fixture(autouse=True)
def logging_restored():
    """Commands that answer a question silence the log, and some tests run them in this process."""
    yield
    logging.disable(logging.NOTSET)
