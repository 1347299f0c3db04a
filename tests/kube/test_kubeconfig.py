import json
import os
from pathlib import Path

import pytest
import yaml

from moorage.kube import kubeconfig
from moorage.kube.errors import BadConfig
from moorage.kube.kubeconfig import load


def document(name="one", *, cluster=None, user=None, context=None):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name} | (context or {})}],
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"} | (cluster or {})}],
        "users": [{"name": name, "user": user or {"token": f"{name}-token"}}],
    }


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else yaml.safe_dump(content).encode())
    return path


FORMS = {
    "YAML": yaml.safe_dump(document()).encode(),
    "YAML with a BOM and CRLF": yaml.safe_dump(document(), line_break="\r\n").encode("utf-8-sig"),
    "YAML as PowerShell redirects it": yaml.safe_dump(document()).encode("utf-16"),
    "YAML between document markers": f"---\n{yaml.safe_dump(document())}---\n".encode(),
    "JSON with tabs": json.dumps(document(), indent="\t").encode(),
    "nulls for what is not set": yaml.safe_dump(document(cluster={"extensions": None, "proxy-url": None})).encode(),
    "a server with no scheme": yaml.safe_dump(document(cluster={"server": "one.invalid/"})).encode(),
}

MISTAKES = {
    "an empty file": (b"", "chooses no context"),
    "a list": (b"- a", "Expected `object`, got `array`"),
    "binary junk": (b"\x00\x81\xfe", "neither YAML nor JSON"),
    "broken YAML": (b'a: 1\ntoken: "secret', "neither YAML nor JSON: line 2"),
    "an unknown context": (document() | {"current-context": "two"}, "no context 'two'. It has: one. Choose one"),
    "an unknown cluster": (document(context={"cluster": "two"}), "no cluster 'two'"),
    "an unknown user": (document(context={"user": "two"}), "no user 'two'"),
    "no server": (document(cluster={"server": None}), "cluster 'one' of .* missing required field `server`"),
    "a bad port": (document(cluster={"server": "https://a:b"}), "server of cluster 'one' .* is not a URL"),
    "a password in the URL": (document(cluster={"server": "https://me:secret@a"}), "has a user name"),
    "a wrong type": (document(cluster={"insecure-skip-tls-verify": "no"}), "Expected `bool`, got `str`"),
    "a SOCKS proxy": (document(cluster={"proxy-url": "socks5://a:1"}), "proxy for .* must be an http"),
    "a token in the clear": (document(cluster={"server": "http://a.invalid"}), "would send credentials unencrypted"),
    "an auth provider": (document(user={"auth-provider": {"name": "oidc"}}), "auth-provider, which is not supported"),
    "basic authentication": (document(user={"username": "me", "password": "secret"}), "username, which is not"),
    "groups for nobody": (document(user={"as-groups": ["g"]}), "but no user"),
}

PROXIES = {
    "the environment's is used": ("api.corp.invalid", "", True),
    "never for loopback": ("127.0.0.1", "", False),
    "a domain is exempt": ("api.corp.invalid", "a.invalid, .corp.invalid", False),
    "part of a label is not a domain": ("api.corp.invalid", "rp.invalid", True),
    "a network is exempt": ("192.0.2.7", "192.0.2.0/24", False),
    "everything is exempt": ("api.corp.invalid", "*", False),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=list(FORMS))
def test_forms_that_mean_the_same(tmp_path, content):
    config = load(write(tmp_path / "config", content))
    assert (config.cluster.server, config.user.token) == ("https://one.invalid", "one-token")
    assert config.namespace == "default"


@pytest.mark.parametrize(("content", "complaint"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_names_the_file_and_the_cause_but_no_secret(tmp_path, content, complaint):
    with pytest.raises(BadConfig, match=complaint) as raised:
        load(write(tmp_path / "config", content))
    assert str(tmp_path / "config") in str(raised.value)
    assert "secret" not in str(raised.value)


def test_a_broken_entry_that_is_not_used_does_no_harm(tmp_path):
    content = document()
    content["users"].append({"name": "old", "user": {"auth-provider": {"name": "gcp"}, "token": 7}})
    assert load(write(tmp_path / "config", content)).user.token == "one-token"


def test_files_merge_with_the_first_winning_and_paths_relative_to_each(tmp_path, monkeypatch):
    first = write(tmp_path / "a/config", {"users": [{"name": "two", "user": {"tokenFile": "token"}}]})
    second = document("two", cluster={"certificate-authority": "ca.pem"}, context={"namespace": "team"})
    files = [first, tmp_path / "absent", write(tmp_path / "b/config", second), write(tmp_path / "c/config", document())]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [*files, ""])))
    config = load()
    assert (config.cluster.server, config.namespace) == ("https://two.invalid", "team")
    assert (config.user.token, config.user.token_file) == ("", str(tmp_path / "a/token"))
    assert config.cluster.certificate_authority == str(tmp_path / "b/ca.pem")
    assert load(context="one").cluster.server == "https://one.invalid"


@pytest.mark.parametrize(("command", "expected"), [("login", "login"), ("bin/login", "{}/bin/login")])
def test_a_plugin_with_a_path_is_relative_to_the_file(tmp_path, command, expected):
    content = document(user={"exec": {"apiVersion": "v1", "command": command, "env": None}})
    assert load(write(tmp_path / "config", content)).user.plugin.command == expected.format(tmp_path)


def test_the_order_of_sources(tmp_path, monkeypatch):
    with pytest.raises(BadConfig, match=r"no kubeconfig at ~/\.kube/config\. Name one with --kubeconfig"):
        load()
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "2001:db8::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    with pytest.raises(BadConfig, match="automountServiceAccountToken"):
        load()
    write(kubeconfig.SERVICE_ACCOUNT / "namespace", b"system\n")
    assert (load().cluster.server, load().namespace) == ("https://[2001:db8::1]:6443", "system")
    write(Path.home() / ".kube/config", document("home"))
    assert load().cluster.server == "https://home.invalid"
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "listed"))
    with pytest.raises(BadConfig, match=r"no kubeconfig at .*listed"):
        load()
    write(tmp_path / "listed", document("listed"))
    assert load().cluster.server == "https://listed.invalid"
    with pytest.raises(BadConfig, match=r"cannot read the kubeconfig .*given: No such file"):
        load(tmp_path / "given")
    assert load(write(tmp_path / "given", document("given"))).cluster.server == "https://given.invalid"


@pytest.mark.parametrize(("host", "exempt", "used"), PROXIES.values(), ids=list(PROXIES))
def test_the_environments_proxy(tmp_path, monkeypatch, host, exempt, used):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    config = load(write(tmp_path / "config", document(cluster={"server": f"https://{host}"})))
    assert config.cluster.proxy_url == ("http://proxy.invalid:3128" if used else "")
