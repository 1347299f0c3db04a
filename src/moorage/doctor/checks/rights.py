"""What the components may do, and what everyone else may not."""

from collections.abc import Iterator

from moorage.doctor.facts import Facts
from moorage.doctor.findings import Ailment, Finding, Status, Unknown, known
from moorage.doctor.installation import Role

_RESTORE = "Run `helm upgrade` again with the same values, which restores them."
LACKING = Ailment(
    Status.FAILED,
    "right-missing",
    "Service accounts lack rights that they need.",
    f"Their roles or bindings were changed, or are of another version. {_RESTORE}",
)
UNGUARDED = Ailment(
    Status.WARNING,
    "grants-unprotected",
    "No admission policy protects grants, so anyone who may create or edit a pod can forge one.",
    "Install the chart with its admission policies. docs/access.md describes them.",
)
NO_POLICY = Ailment(Status.FAILED, "policy-missing", "Admission policies are missing, so they stop nobody.", _RESTORE)
UNBOUND = Ailment(
    Status.FAILED, "policy-unbound", "Admission policies have no binding that denies, so they stop nobody.", _RESTORE
)


def granted(facts: Facts) -> Iterator[Finding]:
    if not known(facts.components):
        raise Unknown("no Deployment or DaemonSet runs Moorage, so its accounts are not known")
    yield from LACKING.of(known(facts.refusals))
    if facts.running(Role.AGENT):
        known(facts.agent_settings)  # They call for more rights.


def guarded(facts: Facts) -> Iterator[Finding]:
    policies, bindings = {each.metadata.name for each in known(facts.policies)}, known(facts.policy_bindings)
    if not (policies or bindings):
        yield from UNGUARDED.of(["no ValidatingAdmissionPolicy has the label app.kubernetes.io/name=moorage"])
        return
    named = {binding.spec.policy_name for binding in bindings}
    suffixes = ["-grants", "-services-updates", "-services-state", *["-agent"] * bool(facts.running(Role.AGENT))]
    gone = (f"RELEASE{suffix}" for suffix in suffixes if not any(name.endswith(suffix) for name in policies | named))
    yield from NO_POLICY.of([*gone, *(named - policies)])
    yield from UNBOUND.of(policies - {b.spec.policy_name for b in bindings if "Deny" in b.spec.validation_actions})
