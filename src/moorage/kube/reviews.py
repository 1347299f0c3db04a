"""Asking the API server whose a token is, and what a user may do. Nothing is remembered here."""

import msgspec
from msgspec import Struct, field

from moorage.inputs.json_text import MALFORMED
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.resources import TOKEN_REVIEWS, Resource

ACCESS_REVIEWS = Resource("authorization.k8s.io", "v1", "subjectaccessreviews", namespaced=False)


class User(Struct, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, list[str]] = field(default_factory=dict)


class ResourceRight(Struct, frozen=True, omit_defaults=True):
    """On a resource of the core group. With no namespace, in all of them."""

    verb: str
    resource: str
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        kind = "/".join(filter(None, (self.resource, self.subresource)))
        which = "/".join(filter(None, (self.namespace, self.name))) or "in all namespaces"
        return f"{self.verb} {kind} {which}"


class UrlRight(Struct, frozen=True):
    verb: str
    path: str

    def __str__(self) -> str:
        return f"{self.verb} the non-resource URL {self.path}"


Right = ResourceRight | UrlRight


class _Outcome(Struct):
    authenticated: bool = False
    allowed: bool = False
    audiences: tuple[str, ...] = ()
    user: User = field(default_factory=User)


class _Review(Struct):
    status: _Outcome


async def owner_of(client: Client, token: str, *, audience: str = "") -> User | None:
    """None unless the token is good for `audience`, which by default is the API server. Raises KubeError."""
    spec = {"token": token, "audiences": [audience] if audience else []}
    outcome = await _review(client, TOKEN_REVIEWS, "TokenReview", spec)
    # An authenticator that knows nothing of audiences accepts a token for any, and then names none.
    return outcome.user if outcome.authenticated and (not audience or audience in outcome.audiences) else None


async def is_allowed(client: Client, user: User, right: Right) -> bool:
    """Raises KubeError."""
    attributes = "nonResourceAttributes" if isinstance(right, UrlRight) else "resourceAttributes"
    spec = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra, attributes: right}
    return (await _review(client, ACCESS_REVIEWS, "SubjectAccessReview", spec)).allowed


async def _review(client: Client, resource: Resource, kind: str, spec: object) -> _Outcome:
    answer = await client.create(
        resource, {"apiVersion": f"{resource.group}/{resource.version}", "kind": kind, "spec": spec}
    )
    try:
        return msgspec.json.decode(answer, type=_Review).status
    except MALFORMED as error:
        raise KubeError(f"cannot read the answer to a {kind}: {error}") from None
