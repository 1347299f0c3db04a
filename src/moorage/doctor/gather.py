"""Asks the cluster for the facts. It stores nothing: its only POSTs are access reviews and one dry run."""

import asyncio
import contextlib
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

import msgspec

from moorage.agent.settings import read_settings
from moorage.dialects import objects
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.gang_objects import GangObject
from moorage.dialects.hami.config import read_device_config
from moorage.dialects.leases import LEASE_NAMESPACE, Lease, LeaseSpec
from moorage.dialects.objects import ConfigMap
from moorage.dialects.quotas import ResourceQuota
from moorage.dialects.xpu.config import with_xpu_templates
from moorage.doctor import objects as api
from moorage.doctor.checks import crds
from moorage.doctor.checks.leaders import is_recent
from moorage.doctor.facts import Facts, Leadership, Listing, Trial
from moorage.doctor.findings import Unknown, known
from moorage.doctor.installation import Component, Role, components_of
from moorage.doctor.needs import Need, needs_of
from moorage.kube.client import Client
from moorage.kube.decoding import read_answer
from moorage.kube.errors import ApiError, NotFound
from moorage.kube.resources import (
    CONFIG_MAPS,
    CRDS,
    GANGS,
    INSTANCES,
    LEASES,
    NAMESPACES,
    NODES,
    PODS,
    QUOTAS,
    Ref,
    Resource,
)
from moorage.kube.reviews import User, is_allowed
from moorage.model.errors import InvalidInput, MoorageError
from moorage.scheduler.settings import DEFAULT_NAME

T = TypeVar("T")

_LEASE_WATCH_SECONDS = 5  # A leader renews every 2.
_REVIEWS_IN_FLIGHT = 16
_AT_WORK = "spec.nodeName!=,status.phase!=Failed,status.phase!=Succeeded"


@dataclass(frozen=True, slots=True, kw_only=True)
class Given:
    """What the user says of the installation. It goes before what the workloads say."""

    namespace: str | None = None  # For the dry run.
    scheduler_name: str = ""
    catalog: Catalog | None = None
    node_selector: str = ""
    lease_namespace: str = LEASE_NAMESPACE
    agent_settings: str | None = None


async def gather(client: Client, given: Given) -> Facts:
    """Raises only if the API server cannot be reached, or does not know the caller."""
    await _greet(client)
    components, webhooks = await asyncio.gather(_fact(_components(client)), _fact(_webhooks(client)))
    found = [] if isinstance(components, Unknown) else components
    scheduler, agent = (next((c for c in found if c.role is role), None) for role in (Role.SCHEDULER, Role.AGENT))
    catalog = given.catalog or await _fact(_catalog(client, scheduler))
    agent_settings = await _fact(_agent_settings(client, agent, given.agent_settings))
    name = given.scheduler_name or (scheduler and scheduler.value("--scheduler-name")) or DEFAULT_NAME
    node_selector = given.node_selector or (scheduler.value("--node-selector") if scheduler else "")
    # These may wait for a Lease to change or for a webhook to time out, so they go beside the rest.
    leaderships = asyncio.create_task(_fact(_leaderships(client, found, given.lease_namespace)))
    namespace = given.namespace or client.default_namespace
    trial = asyncio.create_task(_fact(_trial(client, webhooks, namespace, name, catalog)))
    return Facts(
        now=client.clock.now(),
        components=components,
        catalog=catalog,
        agent_settings=agent_settings,
        definitions=await _fact(_definitions(client)),
        refusals=await _fact(_refusals(client, found, agent_settings)),
        policies=await _fact(_if_served(client.list(api.POLICIES, type=api.Head, label_selector=api.OURS))),
        policy_bindings=await _fact(
            _if_served(client.list(api.POLICY_BINDINGS, type=api.PolicyBinding, label_selector=api.OURS))
        ),
        webhooks=webhooks,
        ready_endpoints=await _fact(_ready_endpoints(client, webhooks)),
        runtime_classes=await _fact(client.list(api.RUNTIME_CLASSES, type=api.Head)),
        nodes=await _fact(_listing(client, NODES, api.Node, labels=node_selector)),
        pods=await _fact(_listing(client, PODS, objects.Pod, fields=_AT_WORK)),
        gangs=await _fact(_listing(client, GANGS, GangObject)),
        quotas=await _fact(_listing(client, QUOTAS, ResourceQuota)),
        instances=await _fact(_listing(client, INSTANCES, api.Head)),
        leaderships=await leaderships,
        trial=await trial,
    )


async def _fact(asking: Awaitable[T]) -> T | Unknown:
    try:
        return await asking
    except Unknown as unknown:
        return unknown
    except ApiError as error:
        return Unknown(error.message if error.status == HTTPStatus.FORBIDDEN else str(error))
    except (MoorageError, msgspec.DecodeError) as error:
        return Unknown(str(error))


async def _greet(client: Client) -> None:
    try:
        await client.get(NAMESPACES, "default", type=api.Head)
    except ApiError as error:
        if error.status == HTTPStatus.UNAUTHORIZED:
            raise


async def _if_served(asking: Awaitable[list[T]]) -> list[T]:
    with contextlib.suppress(NotFound):
        return await asking
    return []


async def _listing(client: Client, resource: Resource, type: type[T], labels: str = "", fields: str = "") -> Listing[T]:
    unreadable: list[str] = []

    def note(ref: Ref, _raw: bytes, error: str) -> None:
        unreadable.append(f"{ref} cannot be read: {error}")

    async def read() -> list[T]:
        each = client.list_each(resource, type=type, on_unreadable=note, label_selector=labels, field_selector=fields)
        return [item async for item in each]

    return Listing(await _if_served(read()), unreadable)


async def _components(client: Client) -> list[Component]:
    deployments = await client.list(api.DEPLOYMENTS, type=api.Workload, label_selector=api.OURS)
    return components_of(deployments + await client.list(api.DAEMON_SETS, type=api.Workload, label_selector=api.OURS))


async def _file(client: Client, component: Component | None, flag: str) -> str:
    """The text of the file that the flag names. Empty without the flag."""
    if not (component and component.has(flag)):
        return ""
    if source := component.source_of(flag):
        name, key = source
        data = (await client.get(CONFIG_MAPS, name, type=ConfigMap, namespace=component.namespace)).data
        if key in data:
            return data[key]
    raise Unknown(f"the {flag} of {component} is not a key of a mounted ConfigMap")


async def _catalog(client: Client, scheduler: Component | None) -> Catalog:
    config, templates = [await _file(client, scheduler, flag) for flag in ("--device-config", "--xpu-templates")]
    catalog = read_device_config(config) if config else DEFAULT_CATALOG
    return with_xpu_templates(catalog, templates) if templates else catalog


async def _agent_settings(client: Client, agent: Component | None, given: str | None) -> str:
    if given is None and agent is None:
        raise Unknown("no DaemonSet of the agent was found. Give its settings with --agent-config")
    return await _file(client, agent, "--config") if given is None else given


async def _definitions(client: Client) -> dict[str, api.Definition]:
    found = {}
    for name in crds.expected():
        with contextlib.suppress(NotFound):
            found[name] = await client.get(CRDS, name, type=api.Definition)
    return found


async def _leaderships(client: Client, components: Sequence[Component], namespace: str) -> list[Leadership]:
    leases = [
        (role, lease)
        for role in (Role.SCHEDULER, Role.ASSEMBLER)
        for lease in [each.lease for each in components if each.role is role] or [role.lease(namespace)]
        if lease
    ]
    return await asyncio.gather(*(_leadership(client, role, lease) for role, lease in leases))


async def _leadership(client: Client, role: Role, lease: Ref) -> Leadership:
    """A Lease that looks old is watched for a while, since this machine's clock may be the one that is wrong."""

    async def read() -> LeaseSpec | None:
        with contextlib.suppress(NotFound):
            return (await client.get(LEASES, lease.name, type=Lease, namespace=lease.namespace)).spec
        return None

    first = await read()
    if first and first.holder_identity and not is_recent(first, client.clock.now()):
        for _ in range(_LEASE_WATCH_SECONDS):
            await client.clock.sleep(1)
            if (later := await read()) != first:
                return Leadership(role, lease, later, renewed=True)
    return Leadership(role, lease, first)


async def _refusals(client: Client, components: Sequence[Component], agent_settings: str | Unknown) -> list[str]:
    turns, health = asyncio.Semaphore(_REVIEWS_IN_FLIGHT), None
    with contextlib.suppress(Unknown, InvalidInput):  # The checks report both.
        health = read_settings(known(agent_settings), "", {}).health

    async def refusal(component: Component, need: Need) -> str:
        groups = ("system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{component.namespace}")
        async with turns:
            allowed = await is_allowed(client, User(component.account, groups=groups), need)
        return "" if allowed else f"{component} may not {need}"

    reviews = (refusal(each, need) for each in components for need in needs_of(each, health))
    answers = await asyncio.gather(*map(_fact, reviews))
    return [text for answer in answers if (text := known(answer))]


async def _webhooks(client: Client) -> list[api.Webhook]:
    configurations = await client.list(api.WEBHOOKS, type=api.WebhookConfiguration)
    return [webhook for each in configurations for webhook in each.webhooks if webhook.name == api.WEBHOOK_NAME]


async def _ready_endpoints(client: Client, webhooks: Sequence[api.Webhook] | Unknown) -> dict[str, int]:
    counts = {}
    for service in filter(None, (webhook.client_config.service for webhook in known(webhooks))):
        slices = await client.list(
            api.ENDPOINT_SLICES,
            type=api.EndpointSlice,
            namespace=service.namespace,
            label_selector=f"kubernetes.io/service-name={service.name}",
        )
        ready = sum(endpoint.conditions.ready for each in slices for endpoint in each.endpoints or ())
        counts[f"{service.namespace}/{service.name}"] = ready
    return counts


async def _trial(
    client: Client,
    webhooks: Sequence[api.Webhook] | Unknown,
    namespace: str,
    scheduler_name: str,
    catalog: Catalog | Unknown,
) -> Trial:
    if not known(webhooks):
        raise Unknown("there is no webhook to try")
    head = await _fact(client.get(NAMESPACES, namespace, type=api.Head))
    labels = {"kubernetes.io/metadata.name": namespace} if isinstance(head, Unknown) else head.metadata.labels
    pod = _trial_pod(scheduler_name, known(catalog))
    try:
        answer = await client.create(PODS, pod, namespace=namespace, dry_run=True)
    except ApiError as error:
        return Trial(namespace=namespace, namespace_labels=labels, refusal=error.message)
    return Trial(namespace=namespace, namespace_labels=labels, pod=read_answer(answer, objects.Pod))


def _trial_pod(scheduler_name: str, catalog: Catalog) -> dict[str, object]:
    """It has no count of GPUs, which only the webhook adds. It meets the restricted Pod Security Standard."""
    container = {
        "name": "main",
        "image": "moorage-doctor",
        "resources": {"limits": {catalog.nvidia.memory: "1", "cpu": "100m", "memory": "64Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    spec = {"schedulerName": scheduler_name, "containers": [container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "moorage-doctor-"}, "spec": spec}
