"""Cases for the rules that look at one node alone."""

from tests.differential.case import append, container, expression, name_of

_CORDON = "node.kubernetes.io/unschedulable"
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def cordons(case):
    case.target["spec"]["unschedulable"] = case.chance(0.85)
    if case.chance(0.8):
        append(case.probe, "spec.tolerations", _toleration(case, {"key": _CORDON, "effect": "NoSchedule"}))


def taints(case):
    for key in case.random.sample(["dedicated", "example.com/repair", "node.kubernetes.io/not-ready"], case.pick(1, 2)):
        taint = {"key": key, "effect": case.pick(*_EFFECTS), **case.some(value="a")}
        append(case.target, "spec.taints", taint)
        append(case.probe, "spec.tolerations", *(_toleration(case, taint) for _ in case.times(0, 2)))


def _toleration(case, taint):
    """One that tolerates the taint, or nearly."""
    key, value = taint["key"], taint.get("value", "")
    match = case.pick(
        {"key": key, "value": value},
        {"key": key, "operator": "Equal", "value": value},
        {"key": key, "operator": "Exists"},
        {"operator": "Exists"},
        {"key": key, "value": case.pick("", "b")},
        {"key": "another", "operator": "Exists"},
    )
    return match | case.pick({}, {"effect": taint["effect"]}, {"effect": case.pick(*_EFFECTS)})


def node_selectors(case):
    for word in ("disk", "tier"):
        if case.chance(0.85):
            case.target["metadata"]["labels"][case.key(word)] = case.pick("a", "a", "a", "")
        if case.chance(0.7):
            case.probe["spec"]["nodeSelector"][case.key(word)] = case.pick("a", "a", "a", "")


def node_affinity(case):
    case.target["metadata"]["labels"] |= {case.key("kind"): case.pick("a", "b"), case.key("size"): case.pick("4", "10")}
    terms = [_node_term(case) for _ in case.times(1, 2)]
    append(case.probe, f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms", *terms)


def _node_term(case):
    term = {}
    if case.chance(0.85):
        term["matchExpressions"] = [_node_expression(case) for _ in case.times(1, 2)]
    if case.chance(0.25):
        name = case.pick(name_of(case.target), case.fresh("absent"))
        term["matchFields"] = [expression("metadata.name", case.pick("In", "NotIn"), name)]
    return term


def _node_expression(case):
    key = case.key(case.pick("kind", "kind", "absent"))
    return case.pick(
        expression(key, "In", *case.pick("a", "ab", "bc")),
        expression(key, "NotIn", *case.pick("a", "ab", "c")),
        expression(key, case.pick("Exists", "DoesNotExist")),
        expression(
            case.pick(case.key("size"), case.key("size"), key), case.pick("Gt", "Lt"), case.pick("4", "5", "10")
        ),
    )


def host_ports(case):
    _listen(case, case.probe, 8000)
    for _ in case.times(1, 3):
        _listen(case, resident := case.resident(), case.pick(8000, 8000, 8000, 8001))
        case.age(resident)


def _listen(case, pod, number):
    port = {"containerPort": number, "hostPort": number}
    port |= case.pick({}, {}, {}, {"protocol": "TCP"}, {"protocol": "UDP"})
    port |= case.pick({}, {"hostIP": "0.0.0.0"}, {"hostIP": "192.0.2.1"}, {"hostIP": "192.0.2.2"})
    if case.chance(0.2):
        del port["hostPort"]  # On the host's network, the API server puts it back.
        pod["spec"]["hostNetwork"] = case.chance(0.7)
    place, fields = case.pick(
        *[("containers", {})] * 4, *[("initContainers", {"restartPolicy": "Always"})] * 2, ("initContainers", {})
    )
    append(pod["spec"], place, container("server", ports=[port], **fields))


def resource_claims(case):
    """The target has a free device, through dynamic resource allocation, and the probe claims it."""
    device_class, node = name_of(case.add("DeviceClass", spec={})), name_of(case.target)
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": "only"}]
    case.add("ResourceSlice", spec={"driver": "example.com", "nodeName": node, "pool": pool, "devices": devices})
    requests = [{"name": "one", "exactly": {"deviceClassName": device_class}}]
    claim = case.add("ResourceClaim", namespace=case.name, spec={"devices": {"requests": requests}})
    append(case.probe, "spec.resourceClaims", {"name": "device", "resourceClaimName": name_of(claim)})
