"""Cases for claims, volumes and storage classes."""

from tests.differential.case import HOSTNAME, append, expression, name_of, terminate
from tests.differential.trial import SELECTED_NODE

_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


def claim_states(case):
    state = case.pick(*["bound"] * 4, "missing", "immediate", "classless", "unknown class", "deleted", "lost", "half")
    if state == "missing":
        _mount(case, case.probe, case.fresh("absent"))
        return
    if state == "immediate":
        claim = _claim(case, _class(case, volumeBindingMode="Immediate"))
    elif state in ("classless", "unknown class"):
        claim = _claim(case, "" if state == "classless" else case.fresh("absent"))
    elif state == "deleted":
        claim = terminate(_claim(case, _class(case)))
        claim["metadata"]["finalizers"] = ["kubernetes.io/pvc-protection"]
    else:
        claim, volume = _bound(case)
        if state == "lost":
            claim["status"] = {"phase": "Lost"}
            case.manifests.remove(volume)
        elif state == "half":  # It names its volume, but the controller has not bound it yet.
            del claim["metadata"]["annotations"], claim["status"]
    _mount(case, case.probe, name_of(claim))


def volume_affinity(case):
    for _ in case.times(1, 2):
        claim, volume = _bound(case)
        _tie(case, volume)
        _mount(case, case.probe, name_of(claim))


def volume_zones(case):
    case.target["metadata"]["labels"] |= case.pick(
        {}, {_ZONE: "a"}, {_ZONE: "a", _REGION: "north"}, {_ZONE: "b", _REGION: "north"}, {_OLD_ZONE: "a"}
    )
    claim, volume = _bound(case)
    volume["metadata"]["labels"][case.pick(_ZONE, _ZONE, _OLD_ZONE)] = case.pick("a", "b", "a__b", "b__c")
    if case.chance(0.3):
        volume["metadata"]["labels"][_REGION] = case.pick("north", "south")
    _mount(case, case.probe, name_of(claim))


def existing_volumes(case):
    """Claims that wait for their first consumer, and volumes that suit them but for one flaw at most."""
    storage_class = _class(case, provisioner=_NO_PROVISIONER)
    claims = [_claim(case, storage_class) for _ in range(case.pick(1, 1, 2))]
    for claim in claims:
        claim["spec"] |= case.some(selector={"matchLabels": {"speed": "fast"}})
        _mount(case, case.probe, name_of(claim))
    for _ in range(len(claims) + case.pick(0, 0, 1)):
        volume = _volume(case, storage_class, size=case.pick("10Gi", "20Gi"))
        volume["metadata"]["labels"]["speed"] = "fast"
        if case.chance(0.5):
            _tie(case, volume)
        if case.chance(0.5):
            _spoil(case, volume, claims[0])


def _spoil(case, volume, claim):
    part, change = case.pick(
        ("spec", {"capacity": {"storage": "10G"}}),
        ("spec", {"accessModes": ["ReadOnlyMany"]}),
        ("spec", {"volumeMode": "Block"}),
        ("spec", {"storageClassName": case.fresh("another")}),
        ("spec", {"claimRef": {"namespace": case.name, "name": "another"}}),
        ("spec", {"claimRef": {"namespace": case.name, "name": name_of(claim)}}),
        ("metadata", {"labels": {"speed": "slow"}}),
        ("status", {"phase": "Released"}),
    )
    volume[part] |= change


def provisioning(case):
    case.target["metadata"]["labels"][case.key("site")] = "a"
    fields = {"provisioner": _NO_PROVISIONER} if case.chance(0.1) else {}
    if case.chance(0.75):
        terms = case.pick([["site"]], [["site"]], [["site", "zone"]], [["absent"], ["site"]], [["absent"], ["zone"]])
        fields["allowedTopologies"] = [_topology(case, words) for words in terms]
    storage_class = _class(case, **fields)
    _mount(case, case.probe, name_of(_claim(case, storage_class)))
    if case.chance(0.25):  # An earlier attempt chose a node for another claim.
        chosen = _claim(case, storage_class)
        chosen["metadata"]["annotations"] = {SELECTED_NODE: name_of(case.pick(case.target, case.neighbours[0]))}
        _mount(case, case.probe, name_of(chosen))


def _topology(case, words):
    requirements = [{"key": case.key(word), "values": list(case.pick("a", "ab", "b"))} for word in words]
    return {"matchLabelExpressions": requirements}


def storage_capacity(case):
    driver = _driver(case)
    case.add("CSIDriver", driver, spec={"storageCapacity": case.chance(0.85)})
    storage_class = _class(case, provisioner=driver)
    for _ in range(case.pick(0, 1, 1, 2, 2)):
        here, elsewhere = ({"matchLabels": {HOSTNAME: host}} for host in (name_of(case.target), "elsewhere"))
        report = {"storageClassName": storage_class if case.chance(0.9) else case.fresh("another")}
        report |= case.pick(*[{"nodeTopology": here}] * 3, {"nodeTopology": {}}, {"nodeTopology": elsewhere}, {})
        report |= case.pick({"capacity": "10G"}, {"capacity": "10Gi"}, {"capacity": "1Ti"}, {"capacity": "1Ti"})
        report |= case.pick({}, {}, {"maximumVolumeSize": case.pick("5Gi", "10Gi")})
        case.add("CSIStorageCapacity", namespace=case.name, **report)
    for _ in case.times(1, 2):
        _mount(case, case.probe, name_of(_claim(case, storage_class)))


def attach_limits(case):
    driver, claims = _driver(case), []
    for _ in case.times(1, 2):
        claims.append(_bound(case, driver if case.chance(0.85) else _driver(case))[0])
        _mount(case, resident := case.resident(), name_of(case.pick(claims[0], claims[-1], claims[-1])))
        case.age(resident)
    if case.chance(0.3):  # Still attached, though its pod has gone.
        source = {"persistentVolumeName": name_of(_bound(case, driver)[1])}
        case.add("VolumeAttachment", spec={"attacher": driver, "nodeName": name_of(case.target), "source": source})
    for need in case.random.sample(["shared", "bound", "unprovisioned"], case.pick(1, 2)):
        if need == "unprovisioned":
            claim = _claim(case, _class(case, provisioner=driver))
        else:
            claim = claims[0] if need == "shared" else _bound(case, driver)[0]
        _mount(case, case.probe, name_of(claim))
    limit = {"allocatable": {"count": case.pick(1, 1, 2, 2, 3)}} if case.chance(0.9) else {}
    case.add("CSINode", name_of(case.target), spec={"drivers": [{"name": driver, "nodeID": "target", **limit}]})


def single_pod_claims(case):
    claim, volume = _bound(case)
    claim["spec"]["accessModes"] = volume["spec"]["accessModes"] = ["ReadWriteOnce" + "Pod" * case.chance(0.8)]
    _mount(case, case.probe, name_of(claim))
    if case.chance(0.85):
        user = case.resident(case.pick(case.target, case.neighbours[0]), case.other_namespace * case.chance(0.15))
        _mount(case, user, name_of(claim))
        case.age(user)


def ephemeral_volumes(case):
    storage_class = _class(case)
    template = {"spec": _claim_spec(storage_class)}
    append(case.probe, "spec.volumes", {"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}})
    if case.chance(0.15):
        return  # Its controller has not made the claim yet.
    claim = _claim(case, storage_class, "probe-scratch")
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "probe", "controller": True}
    if case.chance(0.9):
        claim["metadata"]["ownerReferences"] = [owner | {"uid": None if case.chance(0.85) else "of-an-earlier-probe"}]
    if case.chance(0.5):
        _tie(case, _bind(case, claim))


def _driver(case):
    return f"{case.fresh('csi')}.test"


def _class(case, **fields):
    defaults = {"provisioner": _driver(case), "volumeBindingMode": "WaitForFirstConsumer"}
    return name_of(case.add("StorageClass", **defaults | fields))


def _claim_spec(storage_class):
    size = {"requests": {"storage": "10Gi"}}
    return {"storageClassName": storage_class, "accessModes": ["ReadWriteOnce"], "resources": size}


def _claim(case, storage_class, name=None):
    return case.add("PersistentVolumeClaim", name or case.fresh("claim"), case.name, spec=_claim_spec(storage_class))


def _volume(case, storage_class, driver=None, size="10Gi"):
    name = case.fresh("volume")
    spec = {"storageClassName": storage_class, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}}
    spec["csi"] = {"driver": driver or _driver(case), "volumeHandle": name}
    return case.add("PersistentVolume", name, spec=spec, status={"phase": "Available"})


def _bind(case, claim, driver=None):
    """Give the claim a new volume, as the controller would leave the two."""
    volume = _volume(case, claim["spec"]["storageClassName"], driver)
    volume["spec"]["claimRef"] = {"namespace": case.name, "name": name_of(claim), "uid": None}
    claim["spec"]["volumeName"] = name_of(volume)
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    claim["status"], volume["status"] = {"phase": "Bound"}, {"phase": "Bound"}
    return volume


def _bound(case, driver=None):
    claim = _claim(case, "")
    return claim, _bind(case, claim, driver)


def _tie(case, volume):
    def requirement():
        return case.pick(
            expression(HOSTNAME, "In", case.pick(name_of(case.target), "elsewhere")),
            expression(case.key("zone"), case.pick("In", "NotIn"), "a"),
            expression(case.key("rack"), "Exists"),
        )

    terms = [{"matchExpressions": [requirement() for _ in range(case.pick(1, 1, 2))]} for _ in case.times(1, 2)]
    volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}


def _mount(case, pod, claim_name):
    append(pod, "spec.volumes", {"name": case.fresh("v"), "persistentVolumeClaim": {"claimName": claim_name}})
