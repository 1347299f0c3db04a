"""Whether a container gets its devices, and is held to its share of them."""

import re
from collections.abc import Iterator
from functools import cache

from moorage.agent.settings import read_settings
from moorage.dialects.amounts import amounts_of
from moorage.dialects.limits import wires_of
from moorage.dialects.vendors import NVIDIA
from moorage.doctor.facts import Facts, Site
from moorage.doctor.findings import Ailment, Finding, NotUsed, Status, Unknown, known
from moorage.model.devices import Device
from moorage.model.errors import InvalidInput

_RUNTIME = re.compile(r"([\w-]+)://v?(\d{1,6})\.(\d{1,6})")
# The first version that can do CDI, and the first that does by default.
_CDI_SINCE = {"containerd": ((1, 7), (2, 0)), "cri-o": ((1, 23), (1, 23))}
_DRAIN = "Drain a node before you change its handoff."

BAD_SETTINGS = Ailment(
    Status.FAILED,
    "agent-settings-invalid",
    "The agent's settings have a mistake, so an agent that restarts will not start.",
    "Correct them. docs/agent.md lists the keys.",
)
NEEDS_CONTAINERD = Ailment(
    Status.FAILED,
    "directory-needs-containerd",
    "Devices are handed over by ticket directory on nodes that do not run containerd.",
    f"Set `handoff: cdi` for them in the agent's settings. {_DRAIN}",
)
NO_CDI = Ailment(
    Status.FAILED,
    "runtime-lacks-cdi",
    "Devices are handed over by CDI to runtimes that are too old for it, so containers start with none.",
    f"Upgrade the runtime, or with containerd set `handoff: directory`. {_DRAIN}",
)
CDI_IN_DOUBT = Ailment(
    Status.WARNING,
    "cdi-may-be-off",
    "Devices are handed over by CDI to runtimes that may not have it turned on. If so, containers start with none.",
    "Look in the runtime's configuration. containerd 1.7 needs `enable_cdi = true`.",
)
UNWIRED = Ailment(
    Status.FAILED,
    "limits-unwired",
    "These nodes have no CDI and nothing wires limits into pods, so containers with part of a GPU do not start.",
    "Run the webhook with --wire-limits, or set `handoff: cdi` where the runtime has it.",
)
NO_RUNTIME_CLASS = Ailment(
    Status.FAILED,
    "runtime-class-missing",
    "A RuntimeClass is named and does not exist, so the pods that get it are refused.",
    "Create it, or remove runtimeClassName from the chart's values or the device config.",
)
ONLY_BOOKED = Ailment(
    Status.WARNING,
    "shares-only-booked",
    "Nothing on these nodes holds a container to its share, so one can use its neighbours' memory.",
    "Install HAMi-core or Ascend's soft-share runtime, use MIG, or set `dedicated: true` in the agent's settings.",
)


def handoff(facts: Facts) -> Iterator[Finding]:
    try:
        routes = _routes(facts)
    except InvalidInput as error:
        yield from BAD_SETTINGS.of([str(error)])
        return
    runtimes = [(site.name, site.stored.status.node_info.container_runtime_version, route) for site, route in routes]
    mismatches = [(_mismatch(runtime, route), f"{node}: {runtime}") for node, runtime, route in runtimes if runtime]
    for ailment in (NEEDS_CONTAINERD, NO_CDI, CDI_IN_DOUBT):
        yield from ailment.of(subject for found, subject in mismatches if found is ailment)
    if silent := [node for node, runtime, _ in runtimes if not runtime]:
        raise Unknown(f"some nodes do not say which runtime they have, such as {silent[0]}")


def wired(facts: Facts) -> Iterator[Finding]:
    try:
        routes = _routes(facts)
    except InvalidInput:
        raise Unknown("the agent's settings cannot be read") from None
    needy = [
        site.name
        for site, route in routes
        if route == "directory" and any(device.kind == NVIDIA and _is_shared(device) for device in site.own_devices)
    ]
    if not needy:
        raise NotUsed("no node shares GPUs without CDI")
    if known(facts.webhooks):
        pod = known(facts.trial).pod
        if pod is None or known(facts.catalog).nvidia.count not in amounts_of(pod.spec.containers[0]):
            raise Unknown("no dry run passed through the webhook")
        if wires_of(pod.spec.containers):
            return
    yield from UNWIRED.of(needy)


def classes(facts: Facts) -> Iterator[Finding]:
    named = [(vendor.runtime_class, f"pods that ask for {vendor.count}") for vendor in known(facts.catalog).vendors]
    named += [(each.workload.spec.template.spec.runtime_class_name, str(each)) for each in known(facts.components)]
    if not any(name for name, _ in named):
        raise NotUsed("no RuntimeClass is named")
    present = {each.metadata.name for each in known(facts.runtime_classes)}
    yield from NO_RUNTIME_CLASS.of(f"{name}, for {user}" for name, user in named if name and name not in present)


def enforced(facts: Facts) -> Iterator[Finding]:
    yield from ONLY_BOOKED.of(
        site.name for site in _served(facts) if any(_is_shared(each) and not each.enforced for each in site.own_devices)
    )


def _served(facts: Facts) -> list[Site]:
    if not (sites := [site for site in facts.sites if site.own_devices]):
        raise NotUsed("Moorage's agent serves no node")
    return sites


def _is_shared(device: Device) -> bool:
    """Whether a container can have a part of it that is not a partition."""
    cut = device.partitioning
    return device.slots > 1 and not device.dedicated and not (cut and cut.required)


def _routes(facts: Facts) -> list[tuple[Site, str]]:
    sites, text = _served(facts), known(facts.agent_settings)

    # Nodes differ only in the names and labels that the text mentions, so it is read a few times and not for each.
    @cache
    def route(name: str, labels: frozenset[tuple[str, str]]) -> str:
        return read_settings(text, name, dict(labels)).handoff

    def route_of(site: Site) -> str:
        labels = frozenset(label for label in site.node.labels.items() if label[0] in text)
        return route(site.name if site.name in text else "", labels)

    return [(site, route_of(site)) for site in sites]


def _mismatch(runtime: str, route: str) -> Ailment | None:
    if route == "directory":
        return None if runtime.startswith("containerd://") else NEEDS_CONTAINERD
    form = _RUNTIME.match(runtime)
    if not form or form[1] not in _CDI_SINCE:
        return CDI_IN_DOUBT
    version, (able, by_default) = (int(form[2]), int(form[3])), _CDI_SINCE[form[1]]
    return NO_CDI if version < able else CDI_IN_DOUBT if version < by_default else None
