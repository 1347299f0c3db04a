"""Long computations that let their caller pause them.

Such a computation is a generator that yields between slices of work and returns its result. A service gives the
event loop a turn at each yield; anything else calls `finish`.
"""

from collections.abc import Generator
from typing import TypeVar, cast

Result = TypeVar("Result")
Steps = Generator[None, None, Result]


def finish(steps: Steps[Result]) -> Result:
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return cast(Result, stop.value)
