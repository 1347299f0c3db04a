"""Cases for the rules that relate a pod to other pods."""

from tests.differential.case import HOSTNAME, PRIORITIES, append, container, expression, name_of, terminate
from tests.differential.node_rules import REQUIRED

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_AFFINITY, _ANTI_AFFINITY = f"spec.affinity.podAffinity.{REQUIRED}", f"spec.affinity.podAntiAffinity.{REQUIRED}"
_SPREAD = "spec.topologySpreadConstraints"


def pod_affinity(case):
    _populate(case, 3, 5)
    append(case.probe, _AFFINITY, *(_term(case) for _ in range(case.pick(1, 1, 2))))


def first_of_a_group(case):
    """The probe may match its own terms, and few other pods do."""
    _populate(case, 0, 1)
    append(case.probe, _AFFINITY, *(_term(case) for _ in range(case.pick(1, 1, 2))))


def anti_affinity(case):
    _populate(case, 2, 4)
    append(case.probe, _ANTI_AFFINITY, *(_term(case) for _ in case.times(1, 2)))


def residents_anti_affinity(case):
    for resident in _populate(case, 2, 3):
        append(resident, _ANTI_AFFINITY, *(_term(case) for _ in case.times(1, 2)))
        if case.chance(0.3):
            append(resident, _AFFINITY, _term(case))  # This binds nobody else.


def spread(case):
    _populate(case, 3, 6)
    for key in case.random.sample([case.key("zone"), case.key("rack"), HOSTNAME], case.pick(1, 1, 2)):
        constraint = _constraint(case, key, maxSkew=case.pick(1, 1, 2), labelSelector=_selector(case))
        if case.chance(0.3):
            constraint["matchLabelKeys"] = [case.key(case.pick("revision", "revision", "absent"))]
        append(case.probe, _SPREAD, constraint)


def spread_domains(case):
    """Every node but one has as many of the group, so the verdict turns on which domains count."""
    odd, key = case.neighbours[0], case.key("cell")
    _label(case, case.probe, app="a")
    for index, node in enumerate([case.target, *case.neighbours]):
        node["metadata"]["labels"] |= {key: f"cell-{index}", case.key("pool"): "main"}
        if node is not odd or case.chance(0.25):
            _label(case, resident := case.resident(node), app="a")
            if case.chance(0.1):
                terminate(resident)
    oddity = case.pick("tainted", "tainted", "unselected", "unselected", "unlabelled", "cordoned")
    if oddity == "tainted":
        append(odd, "spec.taints", {"key": "odd", "effect": case.pick("NoSchedule", "NoExecute", "PreferNoSchedule")})
        if case.chance(0.25):
            append(case.probe, "spec.tolerations", {"key": "odd", "operator": "Exists"})
    elif oddity == "unselected":
        odd["metadata"]["labels"][case.key("pool")] = "spare"
        case.probe["spec"]["nodeSelector"][case.key("pool")] = "main"
    elif oddity == "unlabelled":
        del odd["metadata"]["labels"][key]
    else:
        odd["spec"]["unschedulable"] = True
    constraint = _constraint(case, key)
    constraint |= case.pick({}, {"nodeAffinityPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"})
    constraint |= case.pick({}, *[{"nodeTaintsPolicy": "Honor"}] * 2, {"nodeTaintsPolicy": "Ignore"})
    if case.chance(0.4):
        constraint["minDomains"] = len(case.neighbours) + case.pick(0, 1, 2)
    append(case.probe, _SPREAD, constraint)


def preferences(case):
    """Whether they are met or not, the probe fits."""
    for pod in (case.probe, *_populate(case, 1, 3)):
        for kind in ("podAffinity", "podAntiAffinity"):
            if case.chance(0.6):
                append(pod, f"spec.affinity.{kind}.{_PREFERRED}", {"weight": 100, "podAffinityTerm": _term(case)})
    if case.chance(0.5):
        elsewhere = {"matchExpressions": [expression(HOSTNAME, "NotIn", name_of(case.target))]}
        append(case.probe, f"spec.affinity.nodeAffinity.{_PREFERRED}", {"weight": 100, "preference": elsewhere})
    if case.chance(0.5):
        append(case.target, "spec.taints", {"key": "busy", "effect": "PreferNoSchedule"})
    if case.chance(0.6):
        key = case.key(case.pick("zone", "absent"))
        append(case.probe, _SPREAD, _constraint(case, key, whenUnsatisfiable="ScheduleAnyway"))


def nominated_room(case):
    """A nominee and the probe may want the same CPUs, port or last place on the node."""
    nominee, contest = _nominee(case, case.target), case.pick("cpu", "cpu", "port", "place")
    for pod in (nominee, case.probe):
        if contest == "cpu":
            append(pod, "spec.containers", container("large", {"cpu": case.pick("32", "33", "33")}))
        elif contest == "port":
            append(pod, "spec.containers", container("rival", ports=[{"containerPort": 9000, "hostPort": 9000}]))
    if contest == "place":
        case.offer("pods", case.pick(2, 2, 3))
    if case.chance(0.3):  # Its own nomination neither counts against it nor ties it down.
        case.probe["status"] = {"nominatedNodeName": name_of(case.pick(case.target, case.neighbours[0]))}


def nominated_company(case):
    """A nominee can repel the probe or skew its spread, but cannot be the pod that it must be near."""
    host = case.target if case.chance(0.8) else case.neighbours[0]
    nominee, relation = _nominee(case, host), case.pick("repels", "is shunned", "skews", "attracts")
    for pod in (nominee, case.probe):
        _label(case, pod, app="a" if pod is nominee or relation != "attracts" else "b")
    for node in (case.target, host):
        node["metadata"]["labels"][case.key("aisle")] = "shared"
    selector = {"matchLabels": {case.key("app"): "a"}}
    term = {"topologyKey": case.pick(HOSTNAME, case.key("aisle")), "labelSelector": selector}
    if relation == "repels":
        append(nominee, _ANTI_AFFINITY, term)
    elif relation == "is shunned":
        append(case.probe, _ANTI_AFFINITY, term)
    elif relation == "attracts":
        append(case.probe, _AFFINITY, term)
        if case.chance(0.4):
            _label(case, case.resident(), app="a")
    else:
        for index, node in enumerate([case.target, *case.neighbours]):
            node["metadata"]["labels"][case.key("bay")] = f"bay-{index}"
        append(case.probe, _SPREAD, _constraint(case, case.key("bay")))


def only_a_nominee_repels(case):
    """Whether kube-scheduler overlooks the anti-affinity of a nominee that counts against the probe.

    It skips the rule if the probe has no required terms and no bound pod repels it, before it looks at nominees.
    """
    others = [pod for pod in case.all("Pod") if pod is not case.probe and _required(pod, "podAntiAffinity")]
    if _required(case.probe, "podAffinity") or _required(case.probe, "podAntiAffinity"):
        return False
    if any("nodeName" in pod["spec"] for pod in others):
        return False
    return any(_counts_on_the_target(case, pod) and _repels_the_probe(case, pod) for pod in others)


def only_a_nominees_domain_bars(case):
    """Whether anti-affinity lies between the probe and a nominee on another node of the target's domain.

    kube-scheduler counts a nominee only while it judges that pod's own node.
    """
    nodes = {name_of(node): node["metadata"]["labels"] for node in case.all("Node")}
    here, probe = nodes[name_of(case.target)], case.probe
    return any(
        PRIORITIES[nominee["spec"]["priorityClassName"]] >= PRIORITIES[probe["spec"]["priorityClassName"]]
        and there is not here
        and there.get(term["topologyKey"]) == here.get(term["topologyKey"], False)
        and term["labelSelector"]["matchLabels"].items() <= other["metadata"]["labels"].items()
        for nominee in case.all("Pod")
        if nominee is not probe and (there := nodes.get(nominee.get("status", {}).get("nominatedNodeName")))
        for pod, other in ((probe, nominee), (nominee, probe))
        for term in _required(pod, "podAntiAffinity")
    )


def _required(pod, kind):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, [])


def _counts_on_the_target(case, nominee):
    its, probes = (PRIORITIES[pod["spec"]["priorityClassName"]] for pod in (nominee, case.probe))
    return nominee["status"]["nominatedNodeName"] == name_of(case.target) and its >= probes


def _repels_the_probe(case, nominee):
    return any(
        term["topologyKey"] in case.target["metadata"]["labels"]
        and term["labelSelector"]["matchLabels"].items() <= case.probe["metadata"]["labels"].items()
        for term in _required(nominee, "podAntiAffinity")
    )


def _nominee(case, node):
    """A pod that waits for its victim to leave the node. Only those two want what they contend for."""
    licence = "example.com/licence"
    case.offer(licence, 1, node)
    nominee = case.pending("nominee", case.pick(*PRIORITIES))
    nominee["status"] = {"nominatedNodeName": name_of(node)}
    for pod in (nominee, terminate(case.resident(node))):
        append(pod, "spec.containers", container("licensed", {licence: "1"}))
    return nominee


def _populate(case, least, most):
    _label(case, case.probe)
    residents = []
    for _ in case.times(least, most):
        node = case.pick(case.target, case.pick(*case.neighbours))
        residents.append(case.resident(node, case.other_namespace if case.chance(0.25) else None))
        _label(case, residents[-1])
        case.age(residents[-1])
    return residents


def _label(case, pod, app=None):
    pod["metadata"]["labels"][case.key("app")] = app or case.pick("a", "a", "a", "b")
    if case.chance(0.85):
        pod["metadata"]["labels"][case.key("revision")] = case.pick("1", "2")


def _selector(case):
    app = case.key("app")
    if case.chance(0.5):
        return {"matchLabels": {app: "a"}}
    expressions = case.pick(
        [expression(app, "In", "a", "b")],
        [expression(app, "In", "b", "c")],
        [expression(app, "NotIn", "b")],
        [expression(app, "Exists")],
        [expression(app, "Exists"), expression(case.key("absent"), "DoesNotExist")],
        [],
    )
    return {"matchExpressions": expressions}


def _term(case):
    term = {"topologyKey": case.pick(case.key("zone"), case.key("zone"), case.key("rack"), HOSTNAME)}
    if case.chance(0.95):  # With no selector it matches no pod.
        term["labelSelector"] = _selector(case)
        if case.chance(0.25):
            term[case.pick("matchLabelKeys", "matchLabelKeys", "mismatchLabelKeys")] = [case.key("revision")]
    if case.chance(0.25):
        term["namespaces"] = case.pick([case.other_namespace], [case.name], [case.name, case.other_namespace])
    if case.chance(0.3):
        teams = [{"matchLabels": {case.key("team"): team}} for team in ("ours", "theirs")]
        # All namespaces and all hosts together would reach into other cases.
        term["namespaceSelector"] = case.pick(*teams, *([] if term["topologyKey"] == HOSTNAME else [{}]))
    return term


def _constraint(case, key, **fields):
    selector = {"matchLabels": {case.key("app"): "a"}}
    return {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector} | fields
