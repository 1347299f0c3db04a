"""Which limit or guarantee decides whether waiting work runs."""

from moorage.model.queues import NO_QUEUE, in_devices
from moorage.placement.quotas import Excess
from moorage.placement.steps import finish
from moorage.queues.demand import Wish
from moorage.scheduler.advice import Advice
from moorage.scheduler.queues.headroom import LimitSearch
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import PendingPod
from moorage.scheduler.state.waiters import Waiter, claimant_of, heir_of, may_preempt

_RAISE = "Raise the limit, or wait for work under it to end."


def obstacle(cluster: Cluster, waiting: Waiter) -> str:
    """Why its queue keeps it from starting whatever room there is, if it does. It follows "is waiting: "."""
    queues, heir = cluster.queues, heir_of(waiting)
    wish = queues.demand.of(heir)
    accounts = [waiting.account] if isinstance(waiting, PendingPod) else [m.account for m in waiting.members.values()]
    if refusal := next(filter(None, map(queues.refusal, [*accounts, *([wish.account] if wish else [])])), ""):
        return refusal
    barred = queues.barred(heir, wish) if wish else None
    return str(barred) if isinstance(barred, Excess) else ""


def advise(cluster: Cluster, waiting: Waiter) -> Advice | None:
    """None if queues have no bearing on it."""
    why, queues = obstacle(cluster, waiting), cluster.queues
    wish = queues.demand.of(heir_of(waiting)) if queues else None
    if why and (wish is None or any(queues.refusal(account) for account, _, _ in wish.parts)):
        return Advice(kind="quota", text=f"It cannot start, because {why}.")
    if wish is None:
        return None
    if not why:
        text = " ".join(_standing(cluster, wish, model, size) for model, size in queues.books.sizes(wish).items())
        return Advice(kind="quota", text=text) if text else None
    search = LimitSearch(cluster, waiting, claimant_of(waiting))
    clearance = finish(search.run(lambda: True)) if may_preempt(cluster, waiting) else None
    pods = tuple(sorted(map(str, search.terms.victims(clearance.loss)))) if clearance else ()
    cure = f"It would preempt {len(pods):,} of the pods under that limit." if pods else _RAISE
    return Advice(kind="quota", text=f"It would be {why}. {cure}", pods=pods)


def _standing(cluster: Cluster, wish: Wish, model: str, size: int) -> str:
    books, balance = cluster.queues.books, cluster.queues.balance()
    name, path = books.tree.queue_of(wish.account), books.tree.path_of(wish.account)
    left, limited = books.limits("").tightest(path, model)
    if size > left:
        return f"The limit of the queue {limited} leaves only {in_devices(int(left))} of {model}."
    leaf, who = path[-1], "Work in no queue" if name == NO_QUEUE else f"The queue {name}"
    used, guarantee, share = balance.staying[leaf, model], balance.guaranteed[model][leaf], balance.shares[model][leaf]
    facts = (
        f"{who} uses {in_devices(used)} of {model}, with a guarantee of {in_devices(guarantee)} and a share of "
        f"{in_devices(share)}. With {in_devices(size)} more it"
    )
    if balance.owns(path, {model: size}) or used + size <= share:
        line = "a guarantee" if balance.owns(path, {model: size}) else "its share"
        return f"{facts} is within {line}, so it may reclaim from borrowers that have had their minimum run time."
    return (
        f"{facts} would be beyond both, so it waits for idle room. A guarantee of {in_devices(used + size)} would do."
    )
