"""Cases for what pods request. Each node has just enough, or one unit too little, so that any miscount shows.

The sums here only aim a case. The verdict is kube-scheduler's.
"""

from tests.differential.case import append, container, name_of

_UNITS = {
    "cpu": lambda count: f"{count * 250}m",
    "memory": lambda count: f"{count * 500}M",
    "ephemeral-storage": lambda count: f"{count}Gi",
    "hugepages-2Mi": lambda count: f"{count * 2}Mi",
    "example.com/widget": str,
}


def requests(case):
    resource = case.pick(*_UNITS)
    needed = _add_containers(case, case.probe, resource) if case.chance(0.9) else 0
    for _ in case.times(0, 2):
        held = _add_containers(case, resident := case.resident(), resource)
        case.age(resident)
        needed += 0 if "status" in resident else held
    _offer_about(case, resource, needed)


def pod_counts(case):
    residents = [case.resident() for _ in case.times(1, 3)]
    for resident in residents:
        case.age(resident)
    case.offer("pods", len(residents) + case.pick(0, 0, 1))


def overhead(case):
    resource, needed = case.pick("cpu", "memory"), 0
    for pod in (case.probe, case.resident()):
        needed += _add_containers(case, pod, resource) + _add_overhead(case, pod, resource)
    _offer_about(case, resource, needed)


def pod_level_requests(case):
    resource, needed = case.pick("cpu", "memory"), 0
    for pod in (case.probe, case.resident()):
        peak = _add_containers(case, pod, resource) if case.chance(0.7) else 0
        budget = peak + case.pick(1, 2, 3)
        named = resource if case.chance(0.8) else {"cpu": "memory", "memory": "cpu"}[resource]
        field = case.pick("requests", "requests", "limits")
        pod["spec"]["resources"] = {field: {named: _UNITS[named](budget)}}
        # A limit stands in for the request only if no container has one.
        needed += budget if named == resource and (field == "requests" or not peak) else peak
        needed += _add_overhead(case, pod, resource) if case.chance(0.3) else 0
    _offer_about(case, resource, needed)


def resizes(case):
    resource, resident = case.pick("cpu", "memory"), case.resident()
    desired, allocated, actual = counts = case.random.sample(range(1, 7), 3)
    desired_amount, allocated_amount, actual_amount = ({resource: _UNITS[resource](count)} for count in counts)
    status = {"name": "resized", "image": "none", "imageID": "", "ready": True, "restartCount": 0}
    status |= {"state": {"running": {}}, "allocatedResources": allocated_amount}
    status |= {"resources": {"requests": actual_amount}}
    if case.chance(0.3):
        append(resident, "spec.initContainers", container("resized", desired_amount, restartPolicy="Always"))
        append(resident, "status.initContainerStatuses", status)
    else:
        append(resident, "spec.containers", container("resized", desired_amount))
        append(resident, "status.containerStatuses", status)
    resident["status"]["phase"] = "Running"
    if reason := case.pick("", "Deferred", "Infeasible", "Infeasible"):
        append(resident, "status.conditions", {"type": "PodResizePending", "status": "True", "reason": reason})
    append(case.probe, "spec.containers", container("small", {resource: _UNITS[resource](1)}))
    _offer_about(case, resource, 1 + max(allocated, actual, 0 if reason == "Infeasible" else desired))


def _add_containers(case, pod, resource):
    """Returns the pod's peak."""
    sidecars = starting = 0
    for _ in case.times(0, 3):
        if case.chance(0.5):
            sidecars += _add_container(case, pod, "initContainers", resource, 3, restartPolicy="Always")
        else:
            starting = max(starting, sidecars + _add_container(case, pod, "initContainers", resource, 8))
    running = sum(_add_container(case, pod, "containers", resource, 3) for _ in case.times(1, 2))
    return max(starting, sidecars + running)


def _add_container(case, pod, place, resource, most, **fields):
    count = case.random.randint(1, most)
    amounts = {resource: _UNITS[resource](count)}
    if resource.startswith("hugepages"):
        amounts["memory"] = "1Mi"  # They may not be asked for alone.
    added = container(case.fresh("c"), amounts, **fields)
    if resource in ("cpu", "memory") or case.chance(0.3):
        del added["resources"]["limits" if resource in ("cpu", "memory") else "requests"]
    append(pod["spec"], place, added)
    return count


def _add_overhead(case, pod, resource):
    count = case.pick(1, 2)
    runtime = case.add("RuntimeClass", handler="sandboxed", overhead={"podFixed": {resource: _UNITS[resource](count)}})
    case.manifests.insert(0, case.manifests.pop())  # Admission reads it when the pod is created.
    pod["spec"]["runtimeClassName"] = name_of(runtime)
    return count


def _offer_about(case, resource, needed):
    case.offer(resource, _UNITS[resource](max(0, needed - case.pick(0, 1))))
