"""Takes pods through admission, /filter, /bind and the device plugin on virtual time, with HAMi's policies."""

from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.hami.policies import read_device_keys
from moorage.dialects.xpu.config import with_xpu_templates
from moorage.kube.resources import NODES, PODS, QUOTAS
from moorage.model.requests import DevicePolicy, Policy
from tests.hami.fleet import card, job, placed, served_node
from tests.support.admission import as_sent, judge, patched
from tests.support.device_plugins import PLUGINS, annotations_of, simulated_kubelets
from tests.support.extender import ask_bind, ask_filter
from tests.support.manifests import container
from tests.support.plugin_audit import overbooked
from tests.support.xpu import TEMPLATES

CATALOG = with_xpu_templates(DEFAULT_CATALOG, TEMPLATES)
DEVICE_POLICY = "hami.io/gpu-scheduler-policy"


class Stage:
    def __init__(self, world, leader, catalog):
        self.world, self.leader, self._catalog = world, leader, catalog
        self.kubelets = simulated_kubelets(world)

    @classmethod
    async def set(cls, world, *manifests, catalog=CATALOG):
        world.add(*manifests)
        spread = DevicePolicy(read_device_keys("spread"))
        return cls(world, await world.start(policy=Policy.BINPACK, device_policy=spread, catalog=catalog), catalog)

    async def submit(self, manifest, *, webhook=True, plugin=True):
        """The webhook's denial, or why node n1 will not do, or the list of devices that the pod was given."""
        world, name = self.world, manifest["metadata"]["name"]
        sent = as_sent(manifest)
        sent["metadata"]["uid"] = name
        if webhook:
            sent["spec"]["schedulerName"] = "default-scheduler"
            verdict = judge(sent, self._catalog, over_quota=self.leader.scheduler.over_quota)
            if verdict.denial:
                return f"denied: {verdict.denial}"
            sent = patched(sent, verdict.patch)
        world.add(sent)
        await world.pass_time(1)
        answer = await ask_filter(world, self.leader, name, *(one["metadata"]["name"] for one in world.api.all(NODES)))
        if not answer["NodeNames"]:
            return answer["FailedNodes"]["n1"]
        assert await ask_bind(world, self.leader, name, *answer["NodeNames"]) == ""
        if plugin:
            self.kubelets.admit_new_pods()
        assert (self.kubelets.refusals, overbooked(world.api.all(NODES), world.api.all(PODS))) == ({}, {})
        return "".join(self.written(name).get(one.record, "") for one in PLUGINS)

    def written(self, name="p"):
        return annotations_of(self.world.api.get(PODS, name))

    async def in_use(self):
        """The memory, cores and slots of n1's first card."""
        await self.world.pass_time(1)
        used = self.leader.term.engine.ledger.nodes["n1"].devices[0]
        return used.memory_mib, used.cores, used.tenants


def n1(*cards, **fields):
    return served_node("n1", *cards or [card("A")], **fields)


def tenants(id, *sizes):
    return [
        placed(f"{id}{index}", "n1", f"{id},NVIDIA,{mib},{cores}:;", container("main", 1, mib, cores=cores))
        for index, (mib, cores) in enumerate(sizes)
    ]


def ask(mib=None, cores=None, *, gpus=1, percent=None, name="p", annotations=None):
    return job(name, container("main", gpus, mib, cores=cores, percent=percent), annotations=annotations)


def quota(world, resource, limit):
    world.api.put(QUOTAS, {"metadata": {"name": "q"}, "spec": {"hard": {f"limits.{resource}": str(limit)}}})
