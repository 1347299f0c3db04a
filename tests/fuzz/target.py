"""A parser with valid samples, and the run that feeds it damaged ones."""

import logging
import signal
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import hypothesis
from hypothesis import strategies as st

from moorage.model.errors import InvalidInput
from tests.fuzz.mutations import JSON_FRAGMENTS, Mutant, encode

LONGEST_ERROR = 4200  # With whatever introduces it.
_PATIENCE_SECONDS = 60  # Of CPU time, for one input. The first may compile the scorer.

# Each edit has a seed of its own, so shrinking drops those that do not matter.
_EDITS = st.lists(st.tuples(st.binary(min_size=6, max_size=6), st.text() | st.binary()), min_size=1, max_size=3)


@dataclass(frozen=True)
class Target:
    use: Callable[[bytes], object]  # Parses, hands the value to whatever takes it next, and checks the result.
    samples: Sequence[Any]
    refusal: type[Exception] = InvalidInput
    write: Callable[[Any], bytes] = encode
    fragments: tuple[bytes, ...] = JSON_FRAGMENTS

    def damaged(self, edits: Sequence[tuple[bytes, str | bytes]]) -> bytes:
        mutant = Mutant(Random(edits[0][0][::-1]).choice(self.samples), self.fragments)
        for seed, noise in edits:
            mutant.edit(Random(seed), noise)
        return mutant.written(self.write)

    def accepts(self, data: bytes) -> bool:
        """Any error but the parser's own is a fault, and so is one of NumPy's warnings."""
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                self.use(data)
        except self.refusal as error:
            message = str(error)
        else:
            return True
        assert 0 < len(message) <= LONGEST_ERROR, f"the error has {len(message)} characters"
        return False


class Stuck(BaseException):
    """Not an Exception, so that no service swallows it and Hypothesis does not try the input again."""


@contextmanager
def _must_end(data: bytes) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise Stuck(f"no end to the input {data!r:.10000}")

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _PATIENCE_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


class _Rethrow(logging.Handler):
    """A service logs an exception and carries on, which must not hide it here."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            raise record.exc_info[1]


def fuzz(target: Target, *, seed: int, examples: int) -> Counter[bool]:
    """How many inputs were accepted, and how many refused."""
    verdicts: Counter[bool] = Counter()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(_EDITS)
    def run(edits: list[tuple[bytes, str | bytes]]) -> None:
        data = target.damaged(edits)
        hypothesis.note(f"input: {data!r:.10000}")
        with _must_end(data):
            verdicts[target.accepts(data)] += 1

    logging.disable(logging.WARNING)
    logging.root.addHandler(handler := _Rethrow())
    try:
        run()
    finally:
        logging.root.removeHandler(handler)
        logging.disable(logging.NOTSET)
    return verdicts


@contextmanager
def saved(data: bytes, name: str = "input") -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(data)
        yield path
