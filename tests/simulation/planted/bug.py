"""A bug is an edit to the source of one of the product's functions, in force for a while."""

import contextlib
import inspect
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from tests.simulation.parts import PARTS
from tests.simulation.run import simulate
from tests.simulation.traits import Traits


class Bug(NamedTuple):
    check: str  # The one that must catch it.
    function: Callable
    right: str  # Some of its source, which must occur once.
    wrong: str
    traits: Traits  # Of runs in which it soon shows.

    def simulate(self, seed, logs=None):
        with self.planted():
            return simulate(seed, PARTS, logs, self.traits)

    @contextlib.contextmanager
    def planted(self):
        function = inspect.unwrap(self.function)
        source, original = inspect.getsource(function), function.__code__
        assert source.count(self.right) == 1, f"{function.__qualname__} has changed: plant the bug afresh"
        module = compile(textwrap.dedent(source.replace(self.right, self.wrong)), "<planted>", "exec")
        function.__code__ = next(code for code in module.co_consts if getattr(code, "co_name", "") == original.co_name)
        try:
            yield
        finally:
            function.__code__ = original
