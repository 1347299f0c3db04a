"""What one format says about a pod's gang. A pod may use several, and `declare` weighs them."""

from collections.abc import Mapping

from msgspec import Struct

from moorage.model.gangs import Level
from moorage.model.requests import Request


class Claim(Struct, kw_only=True, gc=False):
    gang: str
    source: str

    # The size. Where it is unknown, one of the two texts says why.
    minimum: int = 0
    size_problem: str = ""
    awaited: str = ""
    provisional: bool = False  # The gang's name, too, depends on the awaited object.
    role_minimums: tuple[tuple[str, int], ...] = ()
    counts_finished: bool = True
    at_once: int = 0  # For a Job, how many pods it runs together until it drains.

    # The rest holds whichever format gives the name and the size.
    levels: tuple[Level, ...] = ()
    topology_problem: str = ""
    inherited: Mapping[str, str] = {}  # Annotations of the gang's other pod templates, so that all agree.
    leaders: int = 0  # Leading ranks that join the first slice if the slices come out even only without them.
    job_size: int = 0  # The slice size where Kueue's annotations leave it out.
    leader_first: bool = False
    follower: Request | None = None
    rank: int | None = None
    role: str = ""
