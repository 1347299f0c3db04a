"""Kinds of object, the identity of one object, and where the API server keeps them."""

from urllib.parse import quote

from msgspec import Struct

from moorage.kube.errors import KubeError


class Resource(Struct, frozen=True):
    group: str  # Empty for the core group.
    version: str
    plural: str
    namespaced: bool

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str | None = None, name: str | None = None, subresource: str = "") -> str:
        """The URL path of a collection, or with `name` of one object."""
        path = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        if self.namespaced and namespace:
            path += f"/namespaces/{_segment(namespace)}"
        path += f"/{self.plural}"
        if name is not None:
            path += f"/{_segment(name)}"
        return f"{path}/{subresource}" if subresource else path


PODS = Resource("", "v1", "pods", namespaced=True)
NODES = Resource("", "v1", "nodes", namespaced=False)
EVENTS = Resource("", "v1", "events", namespaced=True)
CONFIG_MAPS = Resource("", "v1", "configmaps", namespaced=True)
QUOTAS = Resource("", "v1", "resourcequotas", namespaced=True)
NAMESPACES = Resource("", "v1", "namespaces", namespaced=False)
LEASES = Resource("coordination.k8s.io", "v1", "leases", namespaced=True)
CLAIMS = Resource("", "v1", "persistentvolumeclaims", namespaced=True)
VOLUMES = Resource("", "v1", "persistentvolumes", namespaced=False)
BUDGETS = Resource("policy", "v1", "poddisruptionbudgets", namespaced=True)
CRDS = Resource("apiextensions.k8s.io", "v1", "customresourcedefinitions", namespaced=False)
GANGS = Resource("moorage.dev", "v1alpha1", "gangs", namespaced=True)
INSTANCES = Resource("moorage.dev", "v1alpha1", "instances", namespaced=True)
QUEUES = Resource("moorage.dev", "v1alpha1", "queues", namespaced=False)
DEFRAGS = Resource("moorage.dev", "v1alpha1", "defrags", namespaced=False)
TOKEN_REVIEWS = Resource("authentication.k8s.io", "v1", "tokenreviews", namespaced=False)


class Ref(Struct, frozen=True, order=True, gc=False):
    """One incarnation of an object: a name can be used again, a uid cannot."""

    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def _segment(name: str) -> str:
    # Quoting is not enough: the server unquotes before it routes, and an empty name means the whole collection.
    if name in ("", ".", "..") or "/" in name or "%" in name:
        raise KubeError(f"{name!r} is not a Kubernetes name: a name is not empty, '.' or '..', and has no '/' or '%'.")
    return quote(name, safe="", errors="replace")
