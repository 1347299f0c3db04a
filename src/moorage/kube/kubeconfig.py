"""Finds the cluster and the user, from kubeconfig files or from the pod's service account."""

import ipaddress
import os
import urllib.request
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace
from yarl import URL

from moorage.inputs.files import read_file
from moorage.inputs.json_text import parse_json
from moorage.inputs.yaml_text import parse_yaml
from moorage.kube.errors import BadConfig
from moorage.model.errors import InvalidInput

T = TypeVar("T")

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Extension(Struct, frozen=True):
    name: str
    extension: Any = None


class Cluster(Struct, frozen=True, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[Extension, ...] = ()


class Variable(Struct, frozen=True):
    name: str
    value: str = ""


class Plugin(Struct, frozen=True, rename="camel"):
    """A program that prints credentials."""

    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class User(Struct, frozen=True, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    plugin: Plugin | None = field(default=None, name="exec")
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, list[str]] = {}


class Config(Struct, frozen=True):
    """One context, with every path in it absolute."""

    cluster: Cluster
    user: User = User()
    namespace: str = "default"
    origin: str = "the kubeconfig"  # What messages call it.


class _Context(Struct, frozen=True):
    cluster: str
    user: str = ""
    namespace: str = ""


class _Named(Struct, frozen=True):
    """An entry of any section. Its content is checked only if it is used, so a broken one harms no other."""

    name: str = ""
    cluster: Any = {}
    user: Any = {}
    context: Any = {}


class _File(Struct, frozen=True, rename="kebab"):
    current_context: str = ""
    clusters: tuple[_Named, ...] = ()
    users: tuple[_Named, ...] = ()
    contexts: tuple[_Named, ...] = ()


def load(kubeconfig: Path | None = None, context: str | None = None) -> Config:
    """Use the file given, else those in $KUBECONFIG, else ~/.kube/config, else the pod's service account."""
    if kubeconfig is not None:
        return _select({kubeconfig: _read(kubeconfig)}, context)
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    candidates = listed or [Path("~/.kube/config")]
    files = {path: _read(path) for path in candidates if _exists(path)}
    if files:
        return _select(files, context)
    # A $KUBECONFIG or a context that leads nowhere is a mistake. Acting on some other cluster would hide it.
    if "KUBERNETES_SERVICE_HOST" in os.environ and not listed and not context:
        return _in_cluster()
    raise BadConfig(
        f"there is no kubeconfig at {' or '.join(map(str, candidates))}. Name one with --kubeconfig or $KUBECONFIG."
    )


def _exists(path: Path) -> bool:
    try:
        return path.expanduser().exists()
    except (OSError, RuntimeError):  # A container's user may have no home, or one that it cannot enter.
        return False


def _in_cluster() -> Config:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError as error:
        raise BadConfig(
            f"cannot read this pod's service account in {SERVICE_ACCOUNT}: {error.strerror}. "
            "Set automountServiceAccountToken: true, or pass --kubeconfig."
        ) from error
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    origin = "the pod's service account"
    cluster = _routed(Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt")), origin)
    return Config(cluster, User(token_file=str(SERVICE_ACCOUNT / "token")), namespace, origin)


def _read(path: Path) -> _File:
    try:
        content = read_file(path.expanduser(), pipe=True)
    except OSError as error:
        raise BadConfig(f"cannot read the kubeconfig {path}: {error.strerror}.") from error
    except RuntimeError as error:
        raise BadConfig(f"cannot read the kubeconfig {path}: there is no such home directory.") from error
    try:
        document = parse_json(content)  # First, because YAML forbids the tabs that JSON allows.
    except InvalidInput:
        document = _parse_yaml(content, path)
    return _convert(_without_nulls(document or {}), _File, f"the kubeconfig {path}")


def _parse_yaml(content: bytes, path: Path) -> Any:
    try:
        return next(parse_yaml(content), None)
    except InvalidInput as error:
        raise BadConfig(f"the kubeconfig {path} is neither YAML nor JSON: {error}.") from None


def _without_nulls(value: Any) -> Any:
    """kubectl writes null for a field that is not set."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _convert(value: Any, type: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, type)
    except msgspec.ValidationError as error:
        raise BadConfig(f"{where} is not valid: {error}.") from error


def _select(files: dict[Path, _File], name: str | None) -> Config:
    name = name or next((file.current_context for file in files.values() if file.current_context), "")
    context, _, _ = _find(files, "context", name, _Context)
    cluster, folder, where = _find(files, "cluster", context.cluster, Cluster)
    cluster = _routed(replace(cluster, certificate_authority=_absolute(cluster.certificate_authority, folder)), where)
    user = _user(*_find(files, "user", context.user, dict)) if context.user else User()
    url = URL(cluster.server)
    if url.scheme == "http" and user != User() and not _is_loopback(url.host or ""):
        raise BadConfig(f"{where} would send credentials unencrypted to {cluster.server}. Use https.")
    origin = f"context {name!r} of {os.pathsep.join(map(str, files))}"
    return Config(cluster, user, context.namespace or "default", origin)


def _find(files: dict[Path, _File], section: str, name: str, type: type[T]) -> tuple[T, Path, str]:
    """The entry from the first file that has one of this name, that file's folder, and what to call the entry."""
    entries = [(path, entry) for path, file in files.items() for entry in getattr(file, f"{section}s")]
    for path, entry in entries:
        if entry.name == name:
            where = f"{section} {name!r} of {path}"
            return _convert(getattr(entry, section), type, where), path.expanduser().absolute().parent, where
    problem = f"has no {section} {name!r}" if name else f"chooses no {section}"
    known = ", ".join(sorted({entry.name for _, entry in entries})) or "none"
    cure = " Choose one with --context." if entries and section == "context" else ""
    raise BadConfig(f"the kubeconfig {os.pathsep.join(map(str, files))} {problem}. It has: {known}.{cure}")


def _user(entry: dict[str, Any], folder: Path, where: str) -> User:
    for key in ("auth-provider", "username", "password"):
        if entry.get(key):
            raise BadConfig(
                f"{where} sets {key}, which is not supported. Use a token, a client certificate or an exec plugin."
            )
    user = _convert(entry, User, where)
    if not user.as_user and (user.as_uid or user.as_groups or user.as_user_extra):
        raise BadConfig(f"{where} impersonates a uid, groups or extras, but no user. Set `as` too.")
    if user.plugin and os.sep in user.plugin.command:  # A bare name is looked up in $PATH.
        user = replace(user, plugin=replace(user.plugin, command=_absolute(user.plugin.command, folder)))
    paths = ("token_file", "client_certificate", "client_key")
    return replace(user, **{key: _absolute(getattr(user, key), folder) for key in paths})


def _absolute(path: str, folder: Path) -> str:
    return str(folder / path) if path else ""


def _routed(cluster: Cluster, where: str) -> Cluster:
    """The cluster with its address in one spelling, and with the environment's proxy if it names none."""
    server = _url(cluster.server, "https", f"the server of {where}")
    if server.user or server.query_string or server.fragment:
        raise BadConfig(f"the server of {where} has a user name, a query or a fragment. Give only a host and a path.")
    proxy = cluster.proxy_url or _proxy_from_environment(server)
    proxy = proxy and str(_url(proxy, "http", f"the proxy for {where}"))
    return replace(cluster, server=str(server).rstrip("/"), proxy_url=proxy)


def _url(text: str, default_scheme: str, what: str) -> URL:
    try:
        url = URL(text.strip() if "://" in text else f"{default_scheme}://{text.strip()}")
    except ValueError as error:
        raise BadConfig(f"{what} is not a URL: {error}.") from error
    if url.scheme not in ("http", "https") or not url.host:
        raise BadConfig(f"{what} must be an http:// or https:// URL with a host.")
    return url


def _proxy_from_environment(server: URL) -> str:
    """kubectl's rules: never for loopback, and NO_PROXY may hold networks as well as names."""
    proxies, host = urllib.request.getproxies_environment(), server.host or ""
    for entry in proxies.get("no", "").lower().replace(",", " ").split():
        domain = entry.removesuffix(f":{server.port}").lstrip("*.")
        if entry == "*" or host == domain or host.endswith(f".{domain}") or _in_network(host, entry):
            return ""
    return "" if _is_loopback(host) else proxies.get(server.scheme, "")


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or _in_network(host, "127.0.0.0/8")


def _in_network(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False
