"""`moorage webhook-config`. What the API server makes of its output is in test_webhook_real_server.py."""

import base64

import pytest
import yaml
from typer.testing import CliRunner

from moorage.cli.main import build_app
from moorage.model.errors import InvalidInput
from tests.support.certificates import Authority


def printed(*arguments):
    command = ["webhook-config", *map(str, arguments)]
    result = CliRunner().invoke(build_app(["webhook-config"]), command, catch_exceptions=False)
    [webhook] = yaml.safe_load(result.stdout)["webhooks"]
    return webhook


def test_it_fails_closed_and_is_called_again_after_other_webhooks(tmp_path):
    ca_file = Authority(tmp_path).ca_file
    webhook = printed("--service", "kube-system/moorage", "--ca-file", ca_file)
    assert (webhook["failurePolicy"], webhook["reinvocationPolicy"]) == ("Fail", "IfNeeded")
    assert webhook["clientConfig"] == {
        "service": {"namespace": "kube-system", "name": "moorage", "port": 443, "path": "/webhook"},
        "caBundle": base64.b64encode(ca_file.read_bytes()).decode(),
    }


def test_a_port_or_a_path_is_kept():
    assert printed("--service", "a/b:8443")["clientConfig"]["service"]["port"] == 8443
    assert printed("--url", "https://localhost:8443/")["clientConfig"] == {"url": "https://localhost:8443/webhook"}
    assert printed("--url", "https://localhost/behind/proxy")["clientConfig"] == {
        "url": "https://localhost/behind/proxy"
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either --service or --url"),
        (["--service", "a/b", "--url", "https://localhost"], "either --service or --url"),
        *((["--service", text], "Write NAMESPACE/NAME") for text in ("b", "a/B", "a/b:0", "a/b:70000", "a/b/c")),
        *(
            (["--url", text], "Write https://HOST:PORT")
            for text in ("http://localhost", "https://", "https://me@localhost", "https://localhost?a=1", "https://[")
        ),
    ],
)
def test_a_target_that_the_api_server_could_not_call_is_refused(arguments, cause):
    with pytest.raises(InvalidInput, match=cause):
        printed(*arguments)


def test_the_ca_file_must_hold_certificates_and_no_key(tmp_path):
    (tmp_path / "notes").write_text("hello")
    for path, cause in [
        (Authority(tmp_path).server().key_file, "holds a private key"),
        (tmp_path / "notes", "is not a certificate"),
        (tmp_path / "absent", "cannot read .*absent: No such file"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            printed("--service", "a/b", "--ca-file", path)


def test_the_condition_follows_the_configured_resource_names(tmp_path):
    config = tmp_path / "device-config.yaml"
    config.write_text("nvidia:\n  resourceCountName: example.com/card\n")
    [condition] = printed("--service", "a/b", "--device-config", config)["matchConditions"]
    assert '"example.com/card"' in condition["expression"]
    assert '"nvidia.com/gpu"' not in condition["expression"]


def test_a_bad_device_config_is_named(tmp_path):
    config = tmp_path / "device-config.yaml"
    with pytest.raises(InvalidInput, match=r"cannot read .*device-config\.yaml: No such file"):
        printed("--service", "a/b", "--device-config", config)
    config.write_text("nvidia:\n  defaultGPUNum: many\n")
    with pytest.raises(InvalidInput, match=r"cannot use .*device-config\.yaml: nvidia\.defaultGPUNum"):
        printed("--service", "a/b", "--device-config", config)
