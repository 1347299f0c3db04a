"""Builders of rules between pods, and a slow, plain judge of them that works on manifests."""

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def term(key, *expressions, scope=None, **labels):
    listed = [{"key": label, "operator": operator, "values": values} for label, operator, *values in expressions]
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels, "matchExpressions": listed}} | (scope or {})


def rules(near=(), apart=()):
    return {"affinity": {"podAffinity": {REQUIRED: list(near)}, "podAntiAffinity": {REQUIRED: list(apart)}}}


def likes(kind, term, weight=10):
    return {"affinity": {kind: {PREFERRED: [{"weight": weight, "podAffinityTerm": term}]}}}


def spread(key, labels, **fields):
    constraint = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | term(key, **labels) | fields
    return {"topologySpreadConstraints": [constraint]}


def with_metadata(manifest, **fields):
    return manifest | {"metadata": manifest["metadata"] | fields}


def allowed_nodes(newcomer, nodes, pods, namespaces):
    """`nodes` and `namespaces` give each one's labels. Of the rules about nodes it knows only `nodeSelector`."""
    pods = [pod for pod in pods if pod["spec"]["nodeName"] in nodes]

    def selects(owner, term, pod):
        namespace = pod["metadata"]["namespace"]
        if "namespaceSelector" in term:
            in_scope = namespace in term.get("namespaces", ()) or _has(term["namespaceSelector"], namespaces[namespace])
        else:
            in_scope = namespace in term.get("namespaces", [owner["metadata"]["namespace"]])
        return in_scope and _has(term["labelSelector"], pod["metadata"]["labels"])

    def near(node, term, pod):
        key = term["topologyKey"]
        return key in nodes[node] and nodes[node][key] == nodes[pod["spec"]["nodeName"]].get(key)

    def meets_affinity(node):
        terms = _terms(newcomer, "podAffinity")
        friends = [pod for pod in pods if all(selects(newcomer, term, pod) for term in terms)]
        if any(term["topologyKey"] not in nodes[node] for term in terms):
            return False
        if not any(near(other, term, pod) for other in nodes for term in terms for pod in friends):
            return all(selects(newcomer, term, newcomer) for term in terms)
        return all(any(near(node, term, pod) for pod in friends) for term in terms)

    def clashes(node):
        return any(
            selects(owner, term, target) and near(node, term, pod)
            for pod in pods
            for owner, target in ((newcomer, pod), (pod, newcomer))
            for term in _terms(owner, "podAntiAffinity")
        )

    def is_even(node, constraint):
        key, selector = constraint["topologyKey"], newcomer["spec"].get("nodeSelector", {})
        if constraint.get("nodeAffinityPolicy") == "Ignore":
            selector = {}
        counted = [name for name, labels in nodes.items() if key in labels and selector.items() <= labels.items()]
        counts = dict.fromkeys((nodes[name][key] for name in counted), 0)
        for pod in pods:
            if pod["spec"]["nodeName"] in counted and "deletionTimestamp" not in pod["metadata"]:
                counts[nodes[pod["spec"]["nodeName"]][key]] += selects(newcomer, constraint, pod)
        least = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
        own = selects(newcomer, constraint, newcomer)
        return key in nodes[node] and counts.get(nodes[node][key], 0) + own - least <= constraint["maxSkew"]

    return {
        node
        for node, labels in nodes.items()
        if newcomer["spec"].get("nodeSelector", {}).items() <= labels.items()
        and meets_affinity(node)
        and not clashes(node)
        and all(is_even(node, constraint) for constraint in newcomer["spec"].get("topologySpreadConstraints", ()))
    }


def random_rules(rng, keys):
    def any_term():
        scope = rng.choice([{}, {}, {"namespaces": ["other"]}, {"namespaceSelector": {"matchLabels": {"team": "x"}}}])
        test = rng.choice([("app", "In", rng.choice("ab")), ("app", "NotIn", "a"), ("tier", "Exists")])
        return term(rng.choice(keys), test, scope=scope)

    fields = rules(*([any_term() for _ in range(rng.choice([0, 0, 0, 1, 1, 2]))] for _ in range(2)))
    if rng.random() < 0.4:
        options = {"maxSkew": rng.choice([1, 1, 2]), "minDomains": rng.choice([1, 1, 3])}
        policy = rng.choice(["Honor", "Ignore"])
        fields |= spread(rng.choice(keys), {"app": rng.choice("ab")}, nodeAffinityPolicy=policy, **options)
    return fields


def _terms(pod, kind):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, [])


def _has(selector, labels):
    def holds(key, operator, values):
        return key in labels if operator == "Exists" else (labels.get(key) in values) == (operator == "In")

    expressions = selector.get("matchExpressions", ())
    return selector["matchLabels"].items() <= labels.items() and all(holds(**each) for each in expressions)
