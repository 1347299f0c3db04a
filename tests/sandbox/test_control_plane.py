import http.client
import json
import ssl
import stat
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.processes import ProcessFailed
from tests.support.sandbox import kubectl


def status_of(plane, path, *, trust, headers):
    with closing(http.client.HTTPSConnection(urlsplit(plane.server).netloc, context=trust)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_without_controllers_nodes_and_pods_are_taken_as_written(binaries, control_plane):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "plain"}}
    pod = {**node, "kind": "Pod", "spec": {"containers": [{"name": "main", "image": "none"}]}}

    def admitted(manifest):
        arguments = ("create", "--dry-run=server", "--output=json", "--filename=-")
        return json.loads(kubectl(binaries, control_plane.kubeconfig, *arguments, stdin=json.dumps(manifest)))

    assert "taints" not in admitted(node)["spec"]
    assert "serviceAccountName" not in admitted(pod)["spec"]


def test_the_server_passes_strict_verification_and_wants_the_token(control_plane):
    trust = ssl.create_default_context(cafile=control_plane.credentials.ca_file)
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    token = {"Authorization": f"Bearer {control_plane.credentials.token}"}
    assert status_of(control_plane, "/api/v1/pods", trust=trust, headers=token) == 200
    assert status_of(control_plane, "/api/v1/pods", trust=trust, headers={}) == 403
    assert stat.S_IMODE(control_plane.kubeconfig.stat().st_mode) == 0o600


def test_a_server_that_cannot_start_says_why_and_leaves_nothing(binaries):
    plane = ControlPlane(binaries, apiserver_args=["--no-such-flag"])
    with pytest.raises(ProcessFailed, match=r"(?s)kube-apiserver exited.*unknown flag: --no-such-flag"), plane:
        pass
    assert not plane.directory.exists()
