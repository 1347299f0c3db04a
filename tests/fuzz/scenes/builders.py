"""What every scene is made with."""

from tests.support.manifests import node

NOW = "2023-11-14T22:13:20Z"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
ZONED = node("n", 2, labels={ZONE: "z", "size": "4"})


def scene(*objects):
    """By resource and uid. Pods and nodes need not name their resource."""
    pairs = (o if isinstance(o, tuple) else ("pods" if "containers" in o["spec"] else "nodes", o) for o in objects)
    return {f"{resource} u{number}": manifest for number, (resource, manifest) in enumerate(pairs)}


def named(resource, name, **fields):
    return resource, {"metadata": {"name": name, "namespace": "default"}} | fields


def with_metadata(manifest, **metadata):
    return manifest | {"metadata": manifest["metadata"] | metadata}
