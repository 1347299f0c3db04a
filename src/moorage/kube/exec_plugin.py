"""Runs a kubeconfig's credential plugin, by the client.authentication.k8s.io protocol."""

import asyncio
import base64
import contextlib
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from moorage.inputs.json_text import MALFORMED
from moorage.kube.clock import Clock
from moorage.kube.errors import BadConfig
from moorage.kube.kubeconfig import Cluster, Plugin

_UNATTENDED_SECONDS = 60
_LONGEST_COMPLAINT = 500


class Credentials(Struct, frozen=True, rename="camel"):
    """The status of an ExecCredential. Certificate and key are PEM."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, Meta(tz=True)] | None = None


class _Output(Struct):
    status: Credentials


async def run(plugin: Plugin, cluster: Cluster, authority: str, clock: Clock) -> Credentials:
    return read_credentials(await _output(plugin, cluster, authority, clock), plugin)


def read_credentials(output: bytes, plugin: Plugin) -> Credentials:
    try:
        credentials = msgspec.json.decode(output, type=_Output).status
    except MALFORMED as error:
        raise BadConfig(f"the credential plugin {plugin.command} printed no ExecCredential: {error}.") from error
    if not credentials.token and not credentials.client_certificate_data:
        raise BadConfig(f"the credential plugin {plugin.command} gave neither a token nor a certificate.")
    return credentials


async def _output(plugin: Plugin, cluster: Cluster, authority: str, clock: Clock) -> bytes:
    name = f"the credential plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not interactive:
        raise BadConfig(f"{name} needs a terminal (interactiveMode: Always). Use one, or other credentials.")
    environment = os.environ | {variable.name: variable.value for variable in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = _request(plugin, cluster, authority, interactive)
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=environment,
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
            stderr=None if interactive else PIPE,
        )
    except (OSError, ValueError) as error:
        raise BadConfig(f"cannot run {name}: {error}. {plugin.install_hint or 'Install it.'}") from error
    try:
        async with clock.timeout(None if interactive else _UNATTENDED_SECONDS):
            output, complaint = await process.communicate()
    except TimeoutError:
        raise BadConfig(f"{name} gave no answer in {_UNATTENDED_SECONDS} s. Run it by hand to see why.") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        said = (complaint or b"").decode(errors="replace").strip()[-_LONGEST_COMPLAINT:]
        raise BadConfig(f"{name} failed with exit status {process.returncode}" + (f": {said}" if said else "."))
    return output


def _request(plugin: Plugin, cluster: Cluster, authority: str, interactive: bool) -> str:
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        extensions = {entry.name: entry.extension for entry in cluster.extensions}
        facts = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(authority.encode()).decode(),
            "proxy-url": cluster.proxy_url,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
        spec["cluster"] = {key: value for key, value in facts.items() if value}
    return msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()
