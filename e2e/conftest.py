import pytest

from e2e.rig import audit, cgroups
from e2e.rig.cluster import running_cluster
from e2e.rig.instances import Assembler
from e2e.rig.release import Release
from moorage.kube.resources import GANGS, INSTANCES, PODS

pytest.register_assert_rewrite("e2e.probe")


def pytest_report_header():
    return f"cgroups: version {2 if cgroups.is_unified() else 1}"


@pytest.fixture(scope="session")
def control_plane():
    """With the chart installed. At the end of the run, its accounts must have been refused nothing."""
    with running_cluster() as cluster:
        cluster.release = Release(cluster)
        yield cluster, Assembler(cluster)
        assert audit.requests_of_the_charts_accounts()
        assert not audit.refusals(), "\n".join(audit.refusals())


@pytest.fixture
def cluster(control_plane):
    """With no nodes and no pods."""
    cluster, _ = control_plane
    yield cluster
    # pytest shows this only after a failure.
    print(cluster.kubectl("get", "pods", "--output=wide"))
    print(cluster.kubectl("get", "events", "--field-selector=type=Warning"))
    cluster.clear()


@pytest.fixture
def assembler(control_plane, cluster):
    """Running. Instances and the owners of their pods are removed after the test."""
    _, assembler = control_plane
    assembler.start()
    yield assembler
    print(cluster.kubectl("get", "instances,gangs,pods", "--output=wide"))
    for name in (each["metadata"]["name"] for each in cluster.all(PODS)):
        print(f"--- {name}\n{cluster.logs(name)}")
    assembler.process.stop()
    cluster.kubectl("delete", "jobs,statefulsets", "--all")
    cluster.remove(INSTANCES)
    cluster.remove(PODS)
    cluster.until(lambda: not cluster.all(PODS) and not cluster.all(GANGS))
