"""Every part of a run, in the order in which they are called."""

from tests.simulation.parts.fleet import Fleet
from tests.simulation.parts.mishaps import Mishaps
from tests.simulation.parts.schedulers import Schedulers

PARTS = [
    Mishaps,
    Schedulers,
    Fleet,
]
