"""The mutating webhook, from its configuration to a real answer."""

import ssl
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from moorage.dialects import objects
from moorage.dialects.amounts import amounts_of
from moorage.doctor.facts import Facts
from moorage.doctor.findings import Ailment, Finding, NotUsed, Status, Unknown, known
from moorage.doctor.installation import Role
from moorage.doctor.objects import WEBHOOK_NAME, Webhook

_NOTICE = timedelta(days=30)
_RENEW = "Issue a new CA and certificate, and put the CA in the webhook's caBundle. docs/install.md says how."
UNCONFIGURED = Ailment(
    Status.FAILED,
    "webhook-unconfigured",
    "The scheduler serves the webhook, but the API server is not told to call it.",
    "Run `helm upgrade` again, or apply what `moorage webhook-config` prints.",
)
NO_ENDPOINTS = Ailment(
    Status.FAILED,
    "webhook-no-endpoints",
    "The webhook's Service has no ready endpoint, so every accelerator pod is refused.",
    "Get a scheduler pod ready, and check that the Service exists and selects it.",
)
NO_CA = Ailment(Status.FAILED, "webhook-no-ca", "The webhook's caBundle is empty or is not PEM.", _RENEW)
CA_EXPIRED = Ailment(Status.FAILED, "webhook-ca-expired", "The webhook's CA has expired.", _RENEW)
CA_EXPIRING = Ailment(
    Status.WARNING, "webhook-ca-expiring", f"The webhook's CA expires within {_NOTICE.days} days.", _RENEW
)
SILENT = Ailment(
    Status.FAILED,
    "webhook-silent",
    "The API server cannot call the webhook, so every accelerator pod is refused.",
    "For a certificate error, renew the certificate. For a timeout, open the webhook's port to the control plane.",
)
PASSED_BY = Ailment(
    Status.FAILED,
    "webhook-passed-by",
    "An accelerator pod would be stored without the webhook's defaults.",
    "Run `helm upgrade` again, or apply what `moorage webhook-config` prints. For a scheduler that is run by hand, "
    "give its --scheduler-name and --device-config here too.",
)


def configured(facts: Facts) -> Iterator[Finding]:
    if not known(facts.webhooks):
        serving = [str(each) for each in facts.running(Role.SCHEDULER) if each.has("--webhook-listen")]
        if not serving:
            raise NotUsed("there is no webhook, so pods must name the scheduler themselves")
        yield from UNCONFIGURED.of(serving)
    else:
        yield from NO_ENDPOINTS.of(service for service, ready in known(facts.ready_endpoints).items() if not ready)


def trusted(facts: Facts) -> Iterator[Finding]:
    # With a URL and no bundle, the API server trusts its own machine's roots.
    clients = (webhook.client_config for webhook in _webhooks(facts))
    bundles = [client.ca_bundle for client in clients if client.service or client.ca_bundle]
    if not bundles:
        raise NotUsed("the API server trusts its own roots for the webhook")
    for bundle in dict.fromkeys(bundles):
        if (expiry := _last_expiry(bundle)) is None:
            yield from NO_CA.of([WEBHOOK_NAME])
        elif expiry < facts.now + _NOTICE:
            ailment = CA_EXPIRED if expiry < facts.now else CA_EXPIRING
            yield from ailment.of([f"{WEBHOOK_NAME}: {expiry:%Y-%m-%dT%H:%M:%SZ}"])


def answers(facts: Facts) -> Iterator[Finding]:
    webhooks, trial = _webhooks(facts), known(facts.trial)
    if not any(_selects(webhook.namespace_selector, trial.namespace_labels) for webhook in webhooks):
        raise Unknown(f"the webhook leaves the namespace {trial.namespace} alone. Name another with -n")
    if f'failed calling webhook "{WEBHOOK_NAME}"' in trial.refusal:
        yield from SILENT.of([trial.refusal])
    elif trial.pod:
        if known(facts.catalog).nvidia.count not in amounts_of(trial.pod.spec.containers[0]):
            yield from PASSED_BY.of([f"a dry run in the namespace {trial.namespace}"])
    elif f'webhook "{WEBHOOK_NAME}" denied' not in trial.refusal:  # A denial is an answer too.
        raise Unknown(f"a dry run was refused: {trial.refusal.rstrip('.')}. Name another namespace with -n")


def _webhooks(facts: Facts) -> Sequence[Webhook]:
    if not (webhooks := known(facts.webhooks)):
        raise NotUsed("there is no webhook")
    return webhooks


def _last_expiry(bundle: bytes) -> datetime | None:
    """While a CA is being replaced, the bundle holds both."""
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        trust.load_verify_locations(cadata=bundle.decode("ascii", "ignore"))
    except (ssl.SSLError, ValueError):
        return None
    if not (expiries := [ssl.cert_time_to_seconds(str(each["notAfter"])) for each in trust.get_ca_certs()]):
        raise Unknown("the caBundle pins a certificate that is no CA's")
    return datetime.fromtimestamp(max(expiries), UTC)


def _selects(selector: objects.LabelSelector | None, labels: Mapping[str, str]) -> bool:
    def holds(term: objects.Expression) -> bool:
        present = labels.get(term.key) in term.values if term.operator in ("In", "NotIn") else term.key in labels
        return present == (term.operator in ("In", "Exists"))

    return not selector or (
        selector.match_labels.items() <= labels.items() and all(map(holds, selector.match_expressions))
    )
