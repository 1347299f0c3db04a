import pytest

from e2e.rig import cgroups
from e2e.rig.cluster import running_cluster
from e2e.rig.services import start_scheduler

pytest.register_assert_rewrite("e2e.probe")


def pytest_report_header():
    return f"cgroups: version {2 if cgroups.is_unified() else 1}"


@pytest.fixture(scope="session")
def control_plane():
    with running_cluster() as cluster:
        start_scheduler(cluster)
        yield cluster


@pytest.fixture
def cluster(control_plane):
    """With no nodes and no pods."""
    yield control_plane
    # pytest shows this only after a failure.
    print(control_plane.kubectl("get", "pods", "--output=wide"))
    print(control_plane.kubectl("get", "events", "--field-selector=type=Warning"))
    control_plane.clear()
