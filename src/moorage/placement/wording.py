"""How misses read to people."""

from moorage.model.nodes import CPU, MEMORY, MIB, PODS
from moorage.placement.assignment import SEARCH_LIMIT
from moorage.placement.misses import Cause, Miss

# The first text follows a count of nodes and holds nothing that varies from node to node. The second follows a name.
_TEXTS = {
    Cause.CORDONED: ("cordoned", "is cordoned"),
    Cause.TAINTED: ("tainted", "has the taint {subject}, which the pod does not tolerate"),
    Cause.SELECTOR: ("outside the node selector", "does not match the node selector {subject}"),
    Cause.AFFINITY: ("outside the required node affinity", "does not match the required node affinity"),
    Cause.VOLUME: ("out of a volume's reach", "is not one where the volume {subject} can be used"),
    Cause.NAMESPACES_UNKNOWN: (
        "not judged, as namespaces cannot be listed",
        "cannot be held to the pod's namespaceSelector. Let the scheduler list and watch namespaces",
    ),
    Cause.TOPOLOGY_KEY: ("without a topology key", "lacks the label {subject}, which the pod names as a topologyKey"),
    Cause.ATTACH_LIMIT: ("at a volume attach limit", "can attach {short:,} too few volumes of the driver {subject}"),
    Cause.VOLUME_IN_USE: (
        "barred by a volume in use",
        "cannot have the volume {subject}, which is ReadWriteOncePod and which another pod uses",
    ),
    Cause.VOLUME_ELSEWHERE: (
        "away from a volume that is being bound",
        "cannot have the volume {subject} while it is being bound for another node",
    ),
    Cause.POD_AFFINITY: (
        "outside the required pod affinity",
        "is near no pod that the required pod affinity selects, by {subject}",
    ),
    Cause.ANTI_AFFINITY: (
        "barred by the pod's anti-affinity",
        "is near a pod that the required pod anti-affinity selects, by {subject}",
    ),
    Cause.SPREAD: ("barred by a topology spread constraint", "would exceed the maxSkew of the spread over {subject}"),
    Cause.REPELLED: ("barred by another pod's anti-affinity", "is barred by the anti-affinity of a pod near it"),
    Cause.UNREADABLE_POD: ("closed by an unreadable pod", "is closed: {subject}"),
    Cause.UNREADABLE_INVENTORY: ("with an unreadable device inventory", "offers no {noun}s: {subject}"),
    Cause.TOO_FEW_DEVICES: ("with too few {noun}s", "has {found} of the {count} {nouns} needed"),
    Cause.MODEL: ("with another {noun} model", "has the {noun} model {subject}, which the pod does not accept"),
    Cause.MODE: (
        "with {noun}s in another mode",
        "has {noun}s in the mode {subject}, which the pod does not accept",
    ),
    Cause.DEVICE_ID: ("with {noun}s that the pod's id lists exclude", "has no {next_} {noun} whose id the pod accepts"),
    Cause.NO_PROFILE: ("with only smaller {noun} partitions", "has no {noun} partition profile that is large enough"),
    Cause.DEVICE_COUNT: ("wired for other numbers of {noun}s", "gives {noun}s in sets of {subject}, not {count}"),
    Cause.WHOLE_ONLY: ("with only whole {noun}s", "{subject}, so it gives {noun}s only whole"),
    Cause.UNACCOUNTED_DEVICES: ("with {noun}s in unknown use", "cannot give out {noun}s: {subject}"),
    Cause.UNHEALTHY: ("with unhealthy {noun}s", "has the unhealthy {noun} {subject}"),
    Cause.DEVICE_CLOSED: ("with closed {noun}s", "has a closed {noun}: {subject}"),
    Cause.NO_NETWORK: ("with {noun}s off the network", "has a network fault on the {noun} {subject}"),
    Cause.CONTRADICTION: ("with contradictory records of {noun}s", "has an unusable {noun}: {subject}"),
    Cause.DEVICE_TAKEN: ("with no free {noun}", "has no {next_} {noun} that is not taken whole"),
    Cause.DEVICE_MEMORY: ("short of {noun} memory", "lacks {short:,} MiB on its {roomiest} {noun}"),
    Cause.DEVICE_CORES: ("short of {noun} cores", "lacks {short}% of the cores on its {roomiest} {noun}"),
    Cause.DEVICE_SHARED: ("with no idle {noun}", "has no {next_} idle {noun}, and {wish} asks for one alone"),
    Cause.DEVICE_SLOTS: ("out of {noun} slots", "has no free slot on its {roomiest} {noun}"),
    Cause.SHARING: (
        "with {noun}s shared in another way",
        "has its {roomiest} {noun} shared by the policy {subject}",
    ),
    Cause.NO_PARTITION: ("without room for a {noun} partition", "has no room for the partition on any {next_} {noun}"),
    Cause.NUMA: ("with free {noun}s on different NUMA nodes", "has no {count} free {noun}s known to share a NUMA node"),
    Cause.WIRING: ("with free {noun}s not wired together", "has room on enough {noun}s, but not on {count} {subject}"),
    Cause.CONTAINERS_TOGETHER: (
        "without {noun} room for all containers together",
        "has {noun} room for each container, but not for all together",
    ),
    Cause.SEARCH_LIMIT: (
        "where the search for {noun}s hit its limit",
        f"was given up on after {SEARCH_LIMIT:,} ways to spread the containers over its {{noun}}s",
    ),
    Cause.HOST_PORT: ("with a host port in use", "has host port {subject} in use"),
    Cause.RESOURCE: ("short of {resource}", "lacks {amount}"),
    Cause.RESERVED: ("reserved for a gang", "has the room, but keeps it for {subject}"),
}
_RESOURCE_NAMES = {CPU: "CPU", MEMORY: "node memory", PODS: "pod slots"}


def category(miss: Miss) -> str:
    """As in "12 short of GPU memory"."""
    noun = miss.ask.kind.noun if miss.ask else ""
    return _TEXTS[miss.cause][0].format(noun=noun, resource=_RESOURCE_NAMES.get(miss.subject, miss.subject))


def detail(miss: Miss) -> str:
    """As in "node-12 lacks 2,048 MiB on its roomiest GPU"."""
    noun, count = (miss.ask.kind.noun, miss.ask.count) if miss.ask else ("", 0)
    text = _TEXTS[miss.cause][1].format(
        noun=noun,
        nouns=noun if count == 1 else f"{noun}s",
        count=count,
        found=miss.found,
        short=miss.short,
        subject=miss.subject,
        amount=amount_of(miss.subject, miss.short),
        roomiest="next roomiest" if miss.found else "roomiest",
        wish="the pod" if miss.ask and miss.ask.sole else "100 cores",
        next_="other" if miss.found else "usable",
    )
    if miss.found and miss.cause is not Cause.TOO_FEW_DEVICES:
        return f"has room on {miss.found} of the {count} {noun}s needed, and {text}"
    return text


def amount_of(resource: str, amount: int) -> str:
    if resource == CPU:
        return f"{amount / 1000:,.3f}".rstrip("0").rstrip(".") + " CPU"
    if resource == PODS:
        return "a pod slot" if amount == 1 else f"{amount:,} pod slots"
    if resource in (MEMORY, "ephemeral-storage") or resource.startswith("hugepages-"):
        return f"{-(-amount // MIB):,} MiB of {_RESOURCE_NAMES.get(resource, resource)}"
    return f"{amount:,} of {resource}"
