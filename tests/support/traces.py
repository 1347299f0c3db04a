"""Builders for small traces, and a check of placements that shares no code with the engine."""

from moorage.replay.trace import Shape, TraceNode, TracePod


def node(name, gpus=1, *, cpu=64_000, memory=262_144, model="T4"):
    return TraceNode(name=name, cpu_milli=cpu, memory_mib=memory, gpus=gpus, model=model)


def pod(name, gpus=1, share=1000, *, cpu=1000, memory=1024, models=()):
    shape = Shape(cpu_milli=cpu, memory_mib=memory, gpus=gpus, gpu_milli=share if gpus else 0, models=frozenset(models))
    return TracePod(name, shape)


def assert_sound(nodes, pods, placements):
    """In order of arrival, each placed pod fits where it went, and each unplaced one fits nowhere."""
    models = {each.name: each.model for each in nodes}
    cpu = {each.name: each.cpu_milli for each in nodes}
    memory = {each.name: each.memory_mib for each in nodes}
    shares = {each.name: [1000] * each.gpus for each in nodes}

    def fits(shape, name, indices):
        roomy = {index for index in indices if shares[name][index] >= shape.gpu_milli}
        suits = not shape.models or models[name] in shape.models
        return suits and shape.cpu_milli <= cpu[name] and shape.memory_mib <= memory[name] and len(roomy) >= shape.gpus

    for arrival, placement in zip(pods, placements, strict=True):
        shape, name = arrival.shape, placement.node
        assert placement.pod == arrival.name
        if not name:
            assert not placement.gpus
            assert not [other for other in shares if fits(shape, other, range(len(shares[other])))], arrival
            continue
        assert len(placement.gpus) == shape.gpus, placement
        assert fits(shape, name, placement.gpus), placement
        cpu[name] -= shape.cpu_milli
        memory[name] -= shape.memory_mib
        for index in placement.gpus:
            shares[name][index] -= shape.gpu_milli
