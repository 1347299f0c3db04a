"""Runs every check on the facts. None can stop another."""

import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

from moorage.doctor.checks import agents, crds, leaders, ledger, rights, runtime, webhook
from moorage.doctor.facts import Facts
from moorage.doctor.findings import Finding, NotUsed, Outcome, Report, Status, Unknown

log = logging.getLogger(__name__)


class Check(NamedTuple):
    name: str
    title: str
    judge: Callable[[Facts], Iterator[Finding]]


CHECKS = (
    Check("crds", "CRDs", crds.installed),
    Check("scheduler", "The scheduler's leader", leaders.scheduler),
    Check("assembler", "The assembler's leader", leaders.assembler),
    Check("replicas", "Replicas", leaders.replicas),
    Check("rights", "Service accounts' rights", rights.granted),
    Check("policies", "Admission policies", rights.guarded),
    Check("webhook", "The webhook's configuration", webhook.configured),
    Check("webhook-ca", "The webhook's CA", webhook.trusted),
    Check("webhook-answer", "The webhook's answer", webhook.answers),
    Check("inventories", "Inventories and slots", agents.inventories),
    Check("agents", "Agents", agents.running),
    Check("plugins", "One plugin for each resource", agents.alone),
    Check("health", "Notices and device health", agents.healthy),
    Check("handoff", "Runtimes and handoff routes", runtime.handoff),
    Check("wiring", "Limits without CDI", runtime.wired),
    Check("runtime-classes", "RuntimeClasses", runtime.classes),
    Check("enforcement", "Limit enforcement", runtime.enforced),
    Check("grants", "Grants of bound pods", ledger.grants),
    Check("commitments", "Promises against capacity", ledger.commitments),
    Check("locks", "Node locks", ledger.locks),
    Check("gangs", "Gangs", ledger.gangs),
    Check("quotas", "Quotas", ledger.quotas),
)


def examine(facts: Facts) -> Report:
    return Report(checks=tuple(_outcome(check, facts) for check in CHECKS))


def _outcome(check: Check, facts: Facts) -> Outcome:
    """What it found before a fact ran out still counts."""
    findings: list[Finding] = []
    status, note = Status.PASSED, ""
    try:
        for finding in check.judge(facts):
            findings.append(finding)
    except NotUsed as reason:
        status, note = Status.NOT_USED, str(reason)
    except Unknown as reason:
        status, note = Status.NOT_CHECKED, str(reason)
    except Exception as error:
        log.debug("the check %s broke", check.name, exc_info=True)
        status, note = Status.FAILED, f"the check itself broke ({error!r}), which is a bug in Moorage"
    worst = min((status, *(finding.status for finding in findings)), key=list(Status).index)
    return Outcome(name=check.name, title=check.title, status=worst, note=note, findings=tuple(findings))
