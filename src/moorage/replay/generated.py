"""A made-up cluster and workload, for a replay with no trace files."""

import random

from moorage.replay.trace import WHOLE_GPU, Shape, TraceNode, TracePod

_GIB = 1024
# Weight, then model, GPUs, cores and GiB of memory.
_MACHINES = (
    (4, ("A100", 8, 96, 768)),
    (2, ("A10", 4, 64, 256)),
    (3, ("T4", 2, 48, 192)),
)
# Weight, then GPUs, the shares to draw from, and the core counts to draw from.
_JOBS = (
    (12, (0, (0,), (4, 8, 16, 24))),  # Data preparation.
    (18, (1, (100, 150, 200, 250), (1, 2, 3))),  # Notebooks.
    (36, (1, (300, 350, 450, 500, 650, 800), (2, 4, 6, 8))),  # Inference.
    (31, (1, (WHOLE_GPU,), (6, 8, 12, 16))),  # Fine-tuning.
    (2, (2, (WHOLE_GPU,), (16, 24))),  # Training.
    (0.6, (4, (WHOLE_GPU,), (32, 48))),
    (0.4, (8, (WHOLE_GPU,), (64, 88))),
)
_MODEL_CHOICES = (frozenset({"A100"}), frozenset({"A100", "A10"}))
_CHOOSY_FRACTION = 0.1


def generate_trace(
    *, seed: int, node_count: int = 200, pod_count: int = 1500
) -> tuple[list[TraceNode], list[TracePod]]:
    """Return mixed nodes, and pods that want no GPU, a share of one, or whole ones."""
    rng = random.Random(seed)
    nodes = [_draw_node(f"node-{number:04d}", rng) for number in range(node_count)]
    pods = [TracePod(f"pod-{number:05d}", _draw_shape(rng)) for number in range(pod_count)]
    return nodes, pods


def _draw_node(name: str, rng: random.Random) -> TraceNode:
    [(_, (model, gpus, cores, gib))] = rng.choices(_MACHINES, [weight for weight, _ in _MACHINES])
    return TraceNode(name=name, cpu_milli=cores * 1000, memory_mib=gib * _GIB, gpus=gpus, model=model)


def _draw_shape(rng: random.Random) -> Shape:
    [(_, (gpus, shares, core_counts))] = rng.choices(_JOBS, [weight for weight, _ in _JOBS])
    cores = rng.choice(core_counts)
    choosy = gpus > 0 and rng.random() < _CHOOSY_FRACTION
    return Shape(
        cpu_milli=cores * 1000,
        memory_mib=cores * rng.choice((2, 4)) * _GIB,
        gpus=gpus,
        gpu_milli=rng.choice(shares),
        models=rng.choice(_MODEL_CHOICES) if choosy else frozenset(),
    )
