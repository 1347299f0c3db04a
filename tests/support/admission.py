"""Takes a manifest through admission as the API server would."""

import copy
import json

from msgspec import Raw
from msgspec.structs import replace

from moorage.dialects.admission.admit import Options, admit
from moorage.dialects.admission.draft import Draft
from moorage.dialects.catalog import DEFAULT_CATALOG
from tests.support.manifests import GPU, as_pod, container, containers_of, pod

OPTIONS = Options(scheduler_name="hami-scheduler", names=("moorage",))


def asking(limits, *others, **fields):
    """A pod of the default scheduler whose first container has these limits."""
    return pod("p", containers=[container(limits=limits), *others], **{"schedulerName": "default-scheduler"} | fields)


def configured(family, **changes):
    rows = (replace(row, **changes) if row.family == family else row for row in DEFAULT_CATALOG.vendors)
    return replace(DEFAULT_CATALOG, vendors=tuple(rows))


def as_sent(manifest):
    """The API server fills missing requests from limits before it calls a webhook."""
    sent = copy.deepcopy(manifest)
    sent["metadata"]["uid"] = "u-1"
    for one in containers_of(sent):
        if limits := one.get("resources", {}).get("limits"):
            one["resources"]["requests"] = limits | one["resources"].get("requests", {})
    return sent


def judge(sent, catalog=DEFAULT_CATALOG, options=OPTIONS, over_quota=lambda _: ""):
    return admit(Draft(json.dumps(sent).encode()), catalog, options, over_quota)


def admitted(manifest, catalog=DEFAULT_CATALOG, options=OPTIONS):
    """The pod as stored. Checks what must hold for every pod that is let in."""
    sent, shown = as_sent(manifest), []
    verdict = judge(sent, catalog, options, lambda seen: shown.append(seen) or "")
    assert not verdict.denial, verdict.denial
    stored = patched(sent, verdict.patch)
    again = judge(stored, catalog, options)
    assert (again.denial, again.patch) == ("", [])
    assert [without_env(seen) for seen in shown] in ([], [without_env(as_pod(stored))])
    for one in containers_of(stored):
        assert one["resources"].get("requests", {}) == one["resources"].get("limits", {})
    return stored


def without_env(decoded):
    for one in (*decoded.spec.init_containers, *decoded.spec.containers):
        one.env = Raw()
    decoded.spec.volumes = tuple(dict.fromkeys(volume, Raw()) for volume in decoded.spec.volumes)  # Spacing differs.
    return decoded


def denial(manifest, catalog=DEFAULT_CATALOG, options=OPTIONS):
    verdict = judge(as_sent(manifest), catalog, options)
    assert verdict.denial
    assert not verdict.patch
    return verdict.denial


def limits_of(manifest, index=0):
    return {name: int(amount) for name, amount in containers_of(manifest)[index]["resources"]["limits"].items()}


def env_of(manifest, index=0):
    return [(entry["name"], entry.get("value", "")) for entry in containers_of(manifest)[index].get("env", [])]


def patched(document, patch):
    """The part of RFC 6902 that the webhook uses. A missing parent is an error, as it is to the API server."""
    document = copy.deepcopy(document)
    for step in copy.deepcopy(patch):
        *parents, last = (key.replace("~1", "/").replace("~0", "~") for key in step["path"].split("/")[1:])
        parent = document
        for key in parents:
            parent = parent[int(key) if isinstance(parent, list) else key]
        match step["op"], parent, last:
            case "add", list(), "-":
                parent.append(step["value"])
            case "replace", list(), _:
                parent[int(last)] = step["value"]
            case "add", dict(), _:
                parent[last] = step["value"]
            case _:
                raise AssertionError(step)
    return document


def review(version="v1", **changes):
    request = {
        "uid": "r-1",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "operation": "CREATE",
        "namespace": "default",
        "object": as_sent(asking({GPU: 1})),
    }
    return json.dumps(
        {"apiVersion": f"admission.k8s.io/{version}", "kind": "AdmissionReview", "request": request | changes}
    ).encode()
