"""The verdict on one new pod."""

import contextlib
from collections.abc import Callable

from msgspec import Struct

from moorage.dialects import objects
from moorage.dialects.admission.defaults import apply_defaults, complete_requests, wire_limits
from moorage.dialects.admission.draft import Draft, Patch
from moorage.dialects.admission.launcher import Launcher, inject
from moorage.dialects.admission.triggers import triggers_of
from moorage.dialects.catalog import Catalog
from moorage.dialects.instances.keys import LAUNCH
from moorage.dialects.pods import read_request
from moorage.dialects.rules import UnsupportedRule
from moorage.model.errors import InvalidInput

_DEFAULT_SCHEDULER = "default-scheduler"
OVER_QUOTA = "exceeding resource quota"  # HAMi's words, which scripts look for.


class Options(Struct, frozen=True, kw_only=True):
    scheduler_name: str = "moorage"  # For a pod that does not name one of ours. Empty leaves the name alone.
    names: tuple[str, ...] = ()  # The other scheduler names that are ours.
    force_overwrite_default_scheduler: bool = True
    wire_limits: bool = False
    launcher: Callable[[], Launcher] | None = None  # Asked for each pod, since the assembler's CA may change.


class Verdict(Struct, frozen=True):
    patch: Patch = []
    denial: str = ""


def admit(draft: Draft, catalog: Catalog, options: Options, over_quota: Callable[[objects.Pod], str]) -> Verdict:
    """`over_quota` is shown the pod with its defaults, and answers with a refusal or with nothing."""
    if not draft.pod.spec.containers:
        return Verdict(denial="pod has no containers")
    if launched := LAUNCH in draft.pod.metadata.annotations:
        try:
            draft = _with_launcher(draft, options)
        except InvalidInput as error:
            return Verdict(denial=str(error))
    scheduler = draft.pod.spec.scheduler_name
    ours = bool(scheduler) and scheduler in (options.scheduler_name, *options.names)
    unclaimed = not scheduler or (scheduler == _DEFAULT_SCHEDULER and options.force_overwrite_default_scheduler)
    if not (ours or unclaimed):
        return Verdict(draft.patch)
    triggers = triggers_of(catalog)
    if not any(triggers.match(container.amounts) for container in draft.containers):
        if launched and options.scheduler_name and not ours and not draft.pod.spec.node_name:
            draft.set_scheduler_name(options.scheduler_name)  # So that it is placed with its gang.
        return Verdict(draft.patch)
    try:
        complete_requests(draft, catalog)
        _check_request(draft, catalog)  # Before rounding, so that a denial quotes what the author wrote.
        apply_defaults(draft, catalog)
        _check_request(draft, catalog)
        _check_accountable(draft, options)
        if options.wire_limits:
            wire_limits(draft, catalog)
    except InvalidInput as error:
        return Verdict(denial=str(error))
    if options.scheduler_name and not ours:
        draft.set_scheduler_name(options.scheduler_name)
    if refusal := over_quota(draft.pod):
        return Verdict(denial=refusal if OVER_QUOTA in refusal else f"{OVER_QUOTA}: {refusal}")
    return Verdict(draft.patch)


def _with_launcher(draft: Draft, options: Options) -> Draft:
    if options.launcher is None:
        raise InvalidInput(
            f"pod has the annotation {LAUNCH}, but the webhook has no launcher to add. "
            "Start moorage scheduler with --launcher-image and --assembler-url."
        )
    launcher = options.launcher()
    return draft.rewritten(lambda pod: inject(pod, launcher))


def _check_request(draft: Draft, catalog: Catalog) -> None:
    with contextlib.suppress(UnsupportedRule):  # kube-scheduler evaluates those when Moorage is its extender.
        read_request(draft.pod, catalog)


def _check_accountable(draft: Draft, options: Options) -> None:
    for container in draft.containers:
        if container.privileged:
            raise InvalidInput(
                f"container {container.name} is privileged, so it could use devices that it was not given. "
                "Remove securityContext.privileged."
            )
    if options.scheduler_name and draft.pod.spec.node_name:
        raise InvalidInput(
            "pod has node assigned, so no scheduler would give it devices. "
            "Replace spec.nodeName with a nodeSelector on kubernetes.io/hostname."
        )
