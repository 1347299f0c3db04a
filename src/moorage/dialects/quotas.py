"""Reads ResourceQuotas, and which of their scopes a pod is in."""

import functools
import math
from collections.abc import Iterator

from msgspec import field

from moorage.dialects import objects, quantity
from moorage.dialects.catalog import Catalog
from moorage.model.errors import InvalidInput
from moorage.model.quotas import Account, Limit, Meter, Quota
from moorage.model.rules import Operator, Requirement

QUEUE = "moorage.dev/queue"
_KUEUE = "kueue.x-k8s.io/queue-name"
_VOLCANO, _VOLCANO_JOB = "scheduling.volcano.sh/queue-name", "volcano.sh/queue-name"
_PRIORITY_CLASS = "PriorityClass"
_PREFIX = "limits."
# "8Gi" or "8G" would be billions of MiB, which is no limit at all. "M" is fair: the API server writes 1000000 as 1M.
_BYTE_SUFFIXES = ("i", "G", "T", "P", "E")


class _ScopeExpression(objects.Wire):
    scope_name: str
    operator: str
    values: tuple[str, ...] = ()


class _ScopeSelector(objects.Wire):
    match_expressions: tuple[_ScopeExpression, ...] = ()


class _QuotaSpec(objects.Wire):
    hard: objects.Quantities = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = field(default_factory=_ScopeSelector)


class ResourceQuota(objects.Wire):
    metadata: objects.Metadata
    spec: _QuotaSpec = field(default_factory=_QuotaSpec)


def read_quota(quota: ResourceQuota, catalog: Catalog) -> Quota:
    """Never raises: one that cannot be understood allows nothing."""
    namespace, name = quota.metadata.namespace, quota.metadata.name
    try:
        limits = dict(_limits(quota.spec, catalog))
        return Quota(namespace=namespace, name=name, limits=limits, scopes=_scopes(quota.spec) if limits else ())
    except InvalidInput as error:
        return Quota(namespace=namespace, name=name, problem=str(error))


def account_of(pod: objects.Pod) -> Account:
    spec = pod.spec
    sized = _is_sized(spec)
    terminating = spec.active_deadline_seconds is not None
    labels, annotations = pod.metadata.labels, pod.metadata.annotations
    queues = labels.get(QUEUE), labels.get(_KUEUE), annotations.get(_VOLCANO) or labels.get(_VOLCANO_JOB)
    crosses = spec.affinity is not None and _crosses_namespaces(spec.affinity)
    return _account(pod.metadata.namespace, spec.priority_class_name, terminating, sized, crosses, queues)


@functools.lru_cache(maxsize=4096)
def _account(
    namespace: str, priority_class: str, terminating: bool, sized: bool, crosses: bool, queues: tuple[str | None, ...]
) -> Account:
    scopes = {"Terminating" if terminating else "NotTerminating": "", "NotBestEffort" if sized else "BestEffort": ""}
    scopes |= {_PRIORITY_CLASS: priority_class} if priority_class else {}
    scopes |= {"CrossNamespacePodAffinity": ""} if crosses else {}
    return Account(namespace, tuple(scopes.items()), queues[0] or "", tuple(filter(None, queues[1:])))


def _is_sized(spec: objects.PodSpec) -> bool:
    holders: tuple[objects.Container | objects.PodSpec, ...] = (*spec.containers, *spec.init_containers, spec)
    for holder in holders:
        if holder.resources and ("cpu" in holder.resources.requests or "memory" in holder.resources.requests):
            return True
    return False


def _crosses_namespaces(affinity: objects.Affinity) -> bool:
    kinds = filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity))
    terms = (term for rules in kinds for term in rules.required_during_scheduling_ignored_during_execution)
    return any(term.namespaces or term.namespace_selector is not None for term in terms)


def _limits(spec: _QuotaSpec, catalog: Catalog) -> Iterator[tuple[Meter, Limit]]:
    for key, text in spec.hard.items():
        if key.startswith(_PREFIX) and (found := catalog.meters.get(key.removeprefix(_PREFIX))):
            meter, factor = found
            if str(text).endswith(_BYTE_SUFFIXES) or (amount := quantity.parse(text)) < 0:
                raise InvalidInput(f"spec.hard sets {key} to {text}. Write a plain number, in the unit that pods use.")
            yield meter, Limit(math.floor(amount * factor), key)


def _scopes(spec: _QuotaSpec) -> tuple[Requirement, ...]:
    requirements = [Requirement(scope, Operator.EXISTS) for scope in spec.scopes]
    for expression in spec.scope_selector.match_expressions:
        if expression.operator not in tuple(Operator):
            raise InvalidInput(f"spec.scopeSelector has the unknown operator {expression.operator!r}.")
        requirements.append(Requirement(expression.scope_name, Operator(expression.operator), expression.values))
    return tuple(requirements)
