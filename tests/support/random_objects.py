"""Small random nodes and pods, tight enough that every limit is often the one that binds."""

from tests.support.manifests import container, node, pod, sidecar


def random_node(rng, name):
    return node(name, rng.randint(0, 3), rng.choice([8000, 12000]), slots=rng.choice([2, 4]), cpu=rng.choice([8, 16]))


def random_pod(rng, name, **fields):
    def some(build, name):
        if rng.random() < 0.2:
            return build(name, cpu=rng.randint(1, 3))
        mib, cores = rng.choice([1000, 3000, 5000, 7000, None]), rng.choice([10, 30, 60])
        return build(name, rng.choice([1, 1, 1, 2]), mib, cores=cores, cpu=rng.randint(0, 2))

    inits = [some(rng.choice([container, sidecar]), f"init{index}") for index in range(rng.choice([0, 0, 0, 1, 2]))]
    apps = [some(container, f"app{index}") for index in range(rng.choice([1, 1, 2]))]
    return pod(name, initContainers=inits, containers=apps, **fields)
