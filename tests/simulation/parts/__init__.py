"""Every part of a run, in the order in which they are called."""

from tests.simulation.parts.agents import Agents
from tests.simulation.parts.books import Books
from tests.simulation.parts.fleet import Fleet
from tests.simulation.parts.instances import Instances
from tests.simulation.parts.meters import Meters
from tests.simulation.parts.mishaps import Mishaps
from tests.simulation.parts.moves import Moves
from tests.simulation.parts.progress import Progress
from tests.simulation.parts.schedulers import Schedulers
from tests.simulation.parts.teams import Teams
from tests.simulation.parts.workloads import Workloads

PARTS = [
    Mishaps,
    Schedulers,
    Meters,
    Fleet,
    Teams,
    Workloads,
    Moves,
    Agents,
    Instances,
    Progress,
    Books,  # Last, since it is the dearest to ask.
]
