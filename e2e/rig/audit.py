"""What the API server records: every write, and every request of the chart's service accounts."""

import json
from http import HTTPStatus

from e2e.rig.enclosure import run_directory
from tests.support.helm import NAMESPACE

_WRITES = ["create", "update", "patch", "delete", "deletecollection"]
_CHARTS_ACCOUNTS = f"system:serviceaccounts:{NAMESPACE}"
_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "verbs": _WRITES}, {"level": "Metadata", "userGroups": [_CHARTS_ACCOUNTS]}],
}


def apiserver_flags() -> list[str]:
    (policy := run_directory() / "audit-policy.json").write_text(json.dumps(_POLICY))
    return [f"--audit-policy-file={policy}", f"--audit-log-path={run_directory() / 'logs/audit.log'}"]


def writes() -> list[dict]:
    """Asking who a caller is, or what they may do, stores nothing."""
    posts = (record for record in _records() if record["verb"] in _WRITES)
    return [record for record in posts if not record.get("objectRef", {}).get("resource", "").endswith("reviews")]


def requests_of_the_charts_accounts() -> list[dict]:
    return [record for record in _records() if _CHARTS_ACCOUNTS in record["user"].get("groups", ())]


def refusals(*, by_tests: bool = False) -> list[str]:
    """Of those, what RBAC or an admission policy refused. A test that borrows an account does so with kubectl."""
    return [
        f"{record['user']['username']} may not {record['verb']} {record['requestURI']}: {status.get('message')}"
        for record in requests_of_the_charts_accounts()
        if record["userAgent"].startswith("kubectl/") == by_tests
        if (status := record["responseStatus"])["code"] == HTTPStatus.FORBIDDEN
        or "ValidatingAdmissionPolicy" in status.get("message", "")
    ]


def _records() -> list[dict]:
    lines = (run_directory() / "logs/audit.log").read_text().split("\n")
    return [json.loads(line) for line in lines[:-1]]
