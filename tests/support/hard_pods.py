"""A pod that only a long search can refuse, and nodes that it nearly fits."""

from tests.support.manifests import container, node, pod


def hard_pod(name, **fields):
    """It needs nine GPUs of 16,000 MiB or eight of 17,000. Searches are remembered, so its containers take its name."""
    sizes = [9000] * 8 + [4000] * 9
    return pod(name, containers=[container(f"{name}-{at}", 1, mib) for at, mib in enumerate(sizes)], **fields)


def near_misses(count):
    """No two are alike."""
    return [node(f"n{index:03}", 8, 16000 + index) for index in range(count)]
