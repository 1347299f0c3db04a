import pytest

from moorage.sandbox.control_plane import ControlPlane
from tests.chart.cluster import Cluster


@pytest.fixture(scope="session")
def installed(binaries):
    """The chart on an API server of its own, since its policies would refuse what other tests write."""
    with ControlPlane(binaries, controllers=False) as plane:
        yield Cluster.with_chart(plane)
