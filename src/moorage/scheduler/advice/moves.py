"""Which moves would let waiting work run, or what stands in the way of any."""

import dataclasses

from moorage.dialects.defrag import MAX_MOVES
from moorage.dialects.disruption import MOVABLE
from moorage.eviction.moves.trial import Failure, Moves
from moorage.gangs.gang import Gang
from moorage.model.occupants import Occupant
from moorage.placement.steps import finish
from moorage.scheduler.advice import Advice
from moorage.scheduler.defrag.movables import NOT_ALLOWED, Manifests
from moorage.scheduler.defrag.proposals import DEFAULT_MAX_MOVES, Proposer, newcomer_of
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.waiters import Waiter


def advise(cluster: Cluster, waiting: Waiter, manifests: Manifests) -> Advice | None:
    """`manifests` should have every pod of ours, so that those which do not allow moving can be named."""
    proposer = Proposer(cluster, manifests)
    found = finish(proposer.search(waiting, proposer.terms()))
    if isinstance(found, Failure):
        return advise_consent(proposer, waiting, DEFAULT_MAX_MOVES)
    newcomer = newcomer_of(waiting)
    command = f"moorage defrag {'gang/' * isinstance(waiting, Gang)}{newcomer.name} -n {newcomer.namespace}"
    pods = tuple(sorted(str(move.pod) for move in found.moves))
    return Advice(kind="move", text=f"It would fit if {', '.join(pods)} moved. `{command}` shows the plan.", pods=pods)


def advise_consent(proposer: Proposer, waiting: Waiter, max_moves: int = MAX_MOVES) -> Advice | None:
    """The pods that would make room, and could be moved but for their annotation."""
    movables = proposer.movables

    def might_move(key: str) -> Occupant | None:
        pod = movables.occupant(key)
        return pod if pod and movables.objection(pod) in ("", NOT_ALLOWED) else None

    found = finish(proposer.search(waiting, dataclasses.replace(proposer.terms(max_moves), may_move=might_move)))
    moves = found.moves if isinstance(found, Moves) else ()
    if not (pods := tuple(sorted(str(move.pod) for move in moves if not move.pod.movable))):
        return None
    text = f'It would fit if {", ".join(pods)} could be moved. The annotation {MOVABLE}: "true" allows that.'
    return Advice(kind="move", text=text, pods=pods)
