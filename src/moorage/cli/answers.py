"""Asks a cluster a question, once or again and again, and prints the answer."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from moorage.cli.exits import Exit, failures_told_apart
from moorage.cli.options import Format
from moorage.cli.output import as_data, console, warn
from moorage.kube.errors import ApiError, Unreachable

if TYPE_CHECKING:
    from moorage.kube.client import Client
    from moorage.kube.clock import Clock

T = TypeVar("T")

_SHORTEST_PAUSE_SECONDS = 2
_PAUSE_PER_SECOND_OF_WORK = 9  # So that a watcher keeps a large cluster's API server busy a tenth of the time.
_PASSING = (410, 429, 500, 502, 503, 504)


@dataclass(frozen=True, slots=True)
class Question(Generic[T]):
    ask: Callable[["Client"], Awaitable[T]]
    show: Callable[[Console, T], None]
    is_bad_news: Callable[[T], bool]

    def answer(
        self, kubeconfig: Path | None, context: str | None, output: Format, *, watch: bool, exit_code: bool
    ) -> None:
        from moorage.kube.client import connect

        async def run() -> bool:
            async with connect(kubeconfig, context) as client:
                if watch:
                    await self.watch(client, output)
                found = await self.ask(client)
                print(self._render(found, output), end="")
                return self.is_bad_news(found)

        logging.disable(logging.WARNING)  # Faults are part of the answer.
        with failures_told_apart(exit_code):
            if asyncio.run(run()) and exit_code:
                raise typer.Exit(Exit.NEGATIVE)

    async def watch(self, client: "Client", output: Format) -> None:
        shown = None
        with _display(output) as display:
            async for found in repeated(partial(self.ask, client), client.clock):
                if (text := self._render(found, output)) != shown:
                    display(text, shown is None)
                    shown = text

    def _render(self, found: T, output: Format) -> str:
        if output is not Format.TEXT:
            return as_data(found, output)
        out = console()
        with out.capture() as captured:
            self.show(out, found)
        return captured.get()


async def repeated(ask: Callable[[], Awaitable[T]], clock: "Clock") -> AsyncIterator[T]:
    """Answers without end. After the first, an outage is reported once and waited out."""
    yield await ask()
    took, failing = 0.0, False  # The first answer's time is no guide, because it includes loading the engine.
    while True:
        await clock.sleep(max(_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_SECOND_OF_WORK * took))
        began = clock.monotonic()
        try:
            found = await ask()
        except (Unreachable, ApiError) as error:
            if isinstance(error, ApiError) and error.status not in _PASSING:
                raise
            if not failing:
                warn(f"the last answer may be stale. Still trying: {error}")
            failing = True
            continue
        if failing:
            warn("the API server answers again.")
        took, failing = clock.monotonic() - began, False
        yield found


@contextmanager
def _display(output: Format) -> Iterator[Callable[[str, bool], None]]:
    """What shows an answer, given whether it is the first: in place on a terminal, else as one more document."""
    out = console()
    if output is Format.TEXT and sys.stdout.isatty() and not out.is_dumb_terminal:
        with Live(console=out, auto_refresh=False) as live:
            yield lambda text, _first: live.update(Text.from_ansi(text.rstrip("\n")), refresh=True)
    else:
        between = {Format.TEXT: "\n", Format.JSON: "", Format.YAML: "---\n"}[output]
        yield lambda text, first: print(text if first else between + text, end="", flush=True)
