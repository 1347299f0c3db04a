"""What `moorage defrag` does: make a plan from a snapshot, and hand it to the leader."""

from collections.abc import Callable

from msgspec import Struct

from moorage.dialects.defrag import DefragObject, Phase, Spec, defrag_body, name_prefix
from moorage.eviction.moves.trial import Failure, Want
from moorage.gangs.gang import Gang
from moorage.kube.client import Client
from moorage.kube.decoding import read_answer
from moorage.kube.errors import KubeError, NotFound, Unreachable
from moorage.kube.resources import DEFRAGS
from moorage.model.errors import NoSuchObject
from moorage.model.wording import counted
from moorage.placement.reasons import explain
from moorage.placement.steps import finish
from moorage.scheduler.advice.moves import advise_consent
from moorage.scheduler.defrag.mover import TIME_LIMIT_SECONDS
from moorage.scheduler.defrag.proposals import Proposer, newcomer_of
from moorage.scheduler.reporting.held_room import where_of
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.waiters import Waiter
from moorage.scheduler.views.snapshot import Snapshot, take_snapshot

_POLL_SECONDS, _PICKUP_SECONDS = 0.25, 60
_MOST_CONSIDERED = 32  # Distinct requests and gangs, when none is named.


class Answer(Struct, kw_only=True, rename="camel"):
    state: str  # needless, impossible, planned, done or failed.
    summary: str
    plan: Spec | None = None
    would_help: tuple[str, ...] = ()  # Pods that would have to allow moving.
    name: str | None = None  # Of its Defrag object.


async def propose(client: Client, settings: Settings, namespace: str | None, target: str, max_moves: int) -> Answer:
    """With no target, a plan for the first work in line that moves can help. No namespace means all."""
    snapshot = await take_snapshot(client, settings)
    proposer = Proposer(snapshot.cluster, snapshot.running)
    if target:
        assert namespace
        if (work := _named(snapshot, namespace, target)) is None:
            return Answer(state="needless", summary=f"{target} is not waiting for Moorage to place it.")
        return _answer(snapshot, proposer, work, max_moves)
    first = None
    for work in _waiting(snapshot, namespace)[:_MOST_CONSIDERED]:
        if (answer := _answer(snapshot, proposer, work, max_moves)).plan:
            return answer
        if answer.state == "impossible" and (first is None or (answer.would_help and not first.would_help)):
            first = answer
    where = f" in the namespace {namespace}" if namespace else ""
    return first or Answer(state="needless", summary=f"Nothing is waiting for room{where}.")


async def carry_out(client: Client, spec: Spec, on_progress: Callable[[str], None]) -> Answer:
    """Create the object, and follow it to its end."""
    try:
        created = await client.create(DEFRAGS, defrag_body(spec, generateName=name_prefix(spec.newcomer)))
    except NotFound:
        raise KubeError("the Defrag resource is not installed. Run: moorage crds | kubectl apply -f -") from None
    stored, clock = read_answer(created, DefragObject), client.clock
    name, deadline = stored.metadata.name, clock.monotonic() + _PICKUP_SECONDS
    on_progress(f"Created the Defrag {name}.")

    def failed(why: str) -> Answer:
        return Answer(state="failed", summary=f"Failed: {why}.", plan=spec, name=name)

    while not (phase := stored.status.phase).ended:
        if clock.monotonic() > deadline:
            if phase is Phase.MOVING:
                return failed(f"it has not ended in time. See: kubectl get defrag {name}")
            await client.delete(DEFRAGS, name, uid=stored.metadata.uid)
            return failed("no scheduler took it up, so it is withdrawn. Check that `moorage scheduler` is running")
        await clock.sleep(_POLL_SECONDS)
        try:
            stored = await client.get(DEFRAGS, name, type=DefragObject)
        except NotFound:
            return failed("it was deleted")
        except Unreachable:
            continue
        if phase is Phase.PENDING and stored.status.phase is Phase.MOVING:
            deadline = clock.monotonic() + TIME_LIMIT_SECONDS + _PICKUP_SECONDS
            on_progress("The room is held, and the pods are moving.")
    if phase is Phase.FAILED:
        return failed(stored.status.message.rstrip("."))
    return Answer(state="done", summary=f"Done: {stored.status.message}.", plan=spec, name=name)


def _named(snapshot: Snapshot, namespace: str, target: str) -> Waiter | None:
    cluster = snapshot.cluster
    if target.startswith("gang/"):
        return snapshot.find_gang(namespace, target.removeprefix("gang/"))
    name = target.removeprefix("pod/")
    uid = next((uid for uid, ref in snapshot.pods.items() if (ref.namespace, ref.name) == (namespace, name)), None)
    if uid is None:
        raise NoSuchObject(f"there is no pod {name} in the namespace {namespace}. Use -n to name another.")
    if uid in cluster.pending and (found := cluster.roster.find(uid)):
        return found[0]
    return cluster.pending.get(uid)


def _waiting(snapshot: Snapshot, namespace: str | None) -> list[Waiter]:
    cluster = snapshot.cluster
    firsts: dict[object, Waiter] = {}
    for pod in sorted(cluster.pending.values(), key=lambda pod: pod.order):
        if namespace in (None, pod.ref.namespace) and not cluster.roster.find(pod.ref.uid):
            firsts.setdefault((pod.need, pod.account), pod)
    gangs = (gang for gang in cluster.keeper.gangs.values() if gang.problems and namespace in (None, gang.key[0]))
    return sorted([*firsts.values(), *gangs], key=lambda work: work.order)


def _answer(snapshot: Snapshot, proposer: Proposer, work: Waiter, max_moves: int) -> Answer:
    newcomer = newcomer_of(work)
    snapshot.plan_gangs(up_to=work.order)
    if isinstance(work, Gang):
        fits = not (work.problems or work.verdict.obstacle)
    else:
        want = proposer.want_of(work)
        fits = isinstance(want, Want) and finish(explain(snapshot.cluster.ledger, want.problem.wanted[0])).fitting > 0
    if fits:
        return Answer(state="needless", summary=f"{newcomer} fits without any move.")
    found = finish(proposer.search(work, proposer.terms(max_moves)))
    if isinstance(found, Failure):
        summary = f"No moves make room for {newcomer}: {found.text}."
        if advice := advise_consent(proposer, work, max_moves):
            return Answer(state="impossible", summary=f"{summary} {advice.text}", would_help=advice.pods)
        return Answer(state="impossible", summary=summary)
    where = where_of({place.node for place in found.places})
    summary = f"{newcomer} fits on {where} after {counted(len(found.moves), 'move')}."
    return Answer(state="planned", summary=summary, plan=proposer.spec_of(work, found))
