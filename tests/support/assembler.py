"""Real assemblers against the simulated API server, on virtual time. The launchers are simulated."""

import asyncio
import itertools

from moorage.assembler.refusals import Refusal
from moorage.assembler.service import Assembler
from moorage.assembler.settings import Settings
from moorage.dialects.instances import keys
from moorage.dialects.instances.objects import read_status
from moorage.kube.client import Client
from moorage.kube.resources import EVENTS, INSTANCES, PODS
from moorage.model.instances import InstanceStatus
from moorage.model.orders import Action, Activity, Report
from tests.support.instances import as_instance, instance, member
from tests.support.virtual_time import VirtualClock

_serial = itertools.count()


def _spawn(job):
    task = asyncio.create_task(job)
    task.add_done_callback(lambda task: task.cancelled() or task.result())
    return task


class Replica:
    def __init__(self, world, name, settings):
        self.wire, self.clock = world.api.transport(name), VirtualClock()
        self.assembler = Assembler(Client(self.wire, self.clock), settings, name)
        self.task = _spawn(self.assembler.run())

    async def kill(self):
        """Stop with no chance to write anything more."""
        self.wire.partition()
        self.task.cancel()
        await asyncio.wait([self.task])


class Launcher:
    """Its engine is ready as soon as it starts, unless it is `slow`, and stops when told to, unless it is `stuck`."""

    def __init__(self, site, pod, *, slow=False, claims_master=False):
        self.pod, self.slow, self.stuck = pod, slow, False
        self.token = site.token(pod)
        self.starts, self.stops, self.order, self.refusal = [], 0, None, None
        self.activity, self._detail = Activity.IDLE, ""
        self._site, self._claims_master = site, claims_master
        self._id = f"launcher-{next(_serial)}"
        self._task = _spawn(self._run())

    def say(self, activity, detail=""):
        self.activity, self._detail = activity, detail
        self.silence()
        self._task = _spawn(self._run())

    def silence(self):
        self._task.cancel()

    def variable(self, name):
        return self.starts[-1].processes[0].environment[f"MOORAGE_{name}"]

    def report(self):
        return Report(
            launcher=self._id,
            sequence=next(_serial),
            activity=self.activity,
            run=self.starts[-1].run if self.starts else "",
            detail=self._detail,
            claims_master=self._claims_master,
            known=self.order.tag if self.order else "",
        )

    async def _run(self):
        while not self.order or self.order.action is not Action.EXIT:
            try:
                self.order, self.refusal = await self._site.replica.assembler.check_in(self.token, self.report()), None
            except Refusal as refusal:
                self.refusal = refusal
                await self._site.clock.sleep(1)
                continue
            if start := self.order.start:
                saved = self._site.status(start.processes[0].environment["MOORAGE_INSTANCE"])
                assert (saved.generation, saved.seats[start.node_rank].pod) == (start.generation, self.pod), "unsaved"
                self.starts.append(start)
                self.activity = Activity.STARTING if self.slow else Activity.READY
            elif self.order.action is Action.WAIT and self.activity is not Activity.IDLE and not self.stuck:
                self.stops += 1
                self.activity = Activity.IDLE


class Site:
    """Launchers reach `replica`, as through a Service."""

    def __init__(self, world):
        self.world, self.api, self.clock, self.until = world, world.api, world.clock, world.until
        self.replica = None

    def standby(self, **settings):
        return Replica(self.world, f"assembler-{next(_serial)}", Settings(**settings))

    async def start(self, **settings):
        self.replica = self.standby(**settings)
        await self.until(self.replica.assembler.current_term)
        return self.replica

    async def take_over(self):
        await self.replica.kill()
        return await self.start()

    def token(self, pod, **options):
        return self.api.token(pod, **{"audience": keys.TOKEN_AUDIENCE} | options)

    def launch(self, manifest, **options):
        self.api.put(PODS, manifest)
        return Launcher(self, manifest["metadata"]["name"], **options)

    def create(self, name="job", *, gpus=1, slow=False, **spec):
        """An Instance and all its pods. Returns their launchers."""
        count = self.api.put(INSTANCES, instance(name, **spec))["spec"]["pods"]
        return [self.launch(member(index, name, gpus=gpus), slow=slow) for index in range(count)]

    async def running(self, name="job", **spec):
        launchers = self.create(name, **spec)
        await self.reaches("Running", name)
        await self.clock.sleep(1)
        return launchers

    def status(self, name="job"):
        return read_status(as_instance(self.api.get(INSTANCES, name))) or InstanceStatus()

    async def reaches(self, phase, name="job", *, within=60, **fields):
        def reached():
            status = self.status(name)
            return status.phase == phase and all(getattr(status, f) == value for f, value in fields.items()) and status

        return await self.until(reached, within)

    async def refusal(self, token):
        """The status and text with which a first check-in is refused."""
        try:
            order = await self.replica.assembler.check_in(
                token, Report(launcher="x", sequence=0, activity=Activity.IDLE)
            )
        except Refusal as refusal:
            return refusal.status, str(refusal)
        raise AssertionError(f"it was given {order}")

    def labels(self, pod):
        return self.api.get(PODS, pod)["metadata"]["labels"]

    def relabel(self, pod, labels):
        manifest = self.api.get(PODS, pod)
        self.world.edit(
            PODS, pod, "metadata", labels={k: v for k, v in (manifest["metadata"]["labels"] | labels).items() if v}
        )

    def serving(self):
        return {pod["metadata"]["name"] for pod in self.api.all(PODS) if keys.SERVING in pod["metadata"]["labels"]}

    def ready(self):
        return {
            pod["metadata"]["name"]
            for pod in self.api.all(PODS)
            for condition in pod["status"].get("conditions", ())
            if (condition["type"], condition["status"]) == (keys.SERVING, "True")
        }

    def events(self):
        return [(event["reason"], event["message"]) for event in self.api.all(EVENTS)]
