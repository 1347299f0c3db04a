"""The MutatingWebhookConfiguration that makes the API server call the webhook."""

import base64
import re
from typing import Any
from urllib.parse import urlsplit

from moorage.dialects.admission.triggers import triggers_of
from moorage.dialects.catalog import Catalog
from moorage.dialects.instances.keys import LAUNCH
from moorage.model.errors import InvalidInput

PATH = "/webhook"
_OPT_OUT = "hami.io/webhook"
_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_SERVICE = re.compile(rf"({_LABEL})/({_LABEL})(?::([0-9]{{1,5}}))?")


def service_target(text: str) -> dict[str, Any]:
    form = _SERVICE.fullmatch(text)
    if not form or not 0 < (port := int(form[3] or 443)) < 2**16:
        raise InvalidInput(f"{text!r} is not a Service. Write NAMESPACE/NAME or NAMESPACE/NAME:PORT.")
    return {"service": {"namespace": form[1], "name": form[2], "port": port, "path": PATH}}


def url_target(text: str) -> dict[str, Any]:
    """A URL with no path gets the webhook's."""
    try:
        url = urlsplit(text)
        usable = url.scheme == "https" and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or url.username is not None or url.query or url.fragment:
        raise InvalidInput("the API server cannot call that URL. Write https://HOST:PORT, with no user and no query.")
    return {"url": url._replace(path=url.path if url.path.strip("/") else PATH).geturl()}


def configuration(catalog: Catalog, target: dict[str, Any], ca_bundle: bytes = b"") -> dict[str, Any]:
    trust = {"caBundle": base64.b64encode(ca_bundle).decode()} if ca_bundle else {}
    launched = f'has(object.metadata.annotations) && "{LAUNCH}" in object.metadata.annotations'
    concerned = f"({launched}) || {triggers_of(catalog).expression()}"
    webhook = {
        "name": "accelerators.moorage.dev",
        "admissionReviewVersions": ["v1", "v1beta1"],
        "clientConfig": target | trust,
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": _not_opted_out(),
        "objectSelector": _not_opted_out(),
        "failurePolicy": "Fail",
        "reinvocationPolicy": "IfNeeded",  # A later webhook may add a container.
        "sideEffects": "None",
        "timeoutSeconds": 10,
        "matchConditions": [{"name": "asks-for-accelerators-or-the-launcher", "expression": concerned}],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "moorage"},
        "webhooks": [webhook],
    }


def _not_opted_out() -> dict[str, Any]:
    return {"matchExpressions": [{"key": _OPT_OUT, "operator": "NotIn", "values": ["ignore"]}]}
