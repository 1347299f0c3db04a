"""Keeps the processes, and the assembler's picture of them, in step with the member's decisions."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time

from moorage.launch.check_ins import CheckIns
from moorage.launch.commands import command_for
from moorage.launch.errors import CannotStart, NoAnswer
from moorage.launch.loop import Loop
from moorage.launch.member import Ending, Member
from moorage.launch.probes import probe_results
from moorage.launch.processes import Processes
from moorage.launch.protocol import Action, Activity, Order, Report, Start
from moorage.launch.rank_tables import RankTableFile, fetch_attempts
from moorage.launch.settings import Settings

_STOP_POLL_SECONDS = 0.05
_FAREWELL_SECONDS = 2  # How long an exit waits for the assembler to hear `leaving`.


def say(text: str) -> None:
    line = "".join(character if character.isprintable() else " " for character in text)
    with contextlib.suppress(OSError):  # A broken log is no reason to lose the engine.
        sys.stderr.write(f"moorage launch: {line}\n")
        sys.stderr.flush()


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loop = Loop()
        self._member = Member(tolerated_misses=settings.probe_failures - 1)
        self._processes = Processes(settings.grace_seconds)
        self._table_file = RankTableFile(settings.rank_table_file, settings.scratch_dir)
        self._check_ins = CheckIns(settings, lambda *answer: self._loop.post(self._on_answer, *answer))
        self._known = ""
        self._unanswered: Report | None = None
        self._farewell_until = 0.0
        self._preparing: Start | None = None
        self._run_over = threading.Event()  # Ends the threads that work for one run.
        self._said: dict[str, str] = {"activity": Activity.IDLE.value}

    def run(self) -> Ending:
        self._loop.on_signal(signal.SIGCHLD, lambda _: self._reap())
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.on_signal(number, self._leave)
        for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            self._loop.on_signal(number, self._processes.pass_on)
        self._loop.in_background(self._check_ins.deliver_forever)
        try:
            return self._supervise()
        finally:
            self._clear_up()

    def _supervise(self) -> Ending:
        member = self._member
        while True:
            self._reap()
            self._reconcile()
            if member.ending and not self._processes.any_left and time.monotonic() >= self._farewell_until:
                return member.ending
            self._report()
            winding_down = not member.live and (self._processes.any_left or member.ending)
            self._loop.turn(_STOP_POLL_SECONDS if winding_down else None)

    def _clear_up(self) -> None:
        """Even a launcher that crashes leaves no engine behind."""
        while self._processes.any_left:
            self._processes.stop()
            time.sleep(_STOP_POLL_SECONDS)
            self._processes.reap()
        self._table_file.discard()

    def _reap(self) -> None:
        for index, code in self._processes.reap():
            self._member.exited(index, code)

    def _reconcile(self) -> None:
        member = self._member
        if member.live or (member.pending and member.pending is self._preparing):
            return
        self._run_over.set()
        if self._processes.any_left:
            self._processes.stop()
            return
        self._table_file.discard()
        member.nothing_left()
        if member.pending:
            self._preparing, self._run_over = member.pending, threading.Event()
            if member.pending.rank_table:
                self._loop.in_background(self._fetch_table, member.pending, self._run_over)
            else:
                self._start(member.pending, None)

    def _start(self, start: Start, table: bytes | None) -> None:
        say(f"starting generation {start.generation} as node rank {start.node_rank}")
        try:
            path = "" if table is None else str(self._table_file.write(table))
            self._processes.start(
                [command_for(one, self._settings.command, os.environ, path) for one in start.processes]
            )
        except CannotStart as error:
            self._member.failed(error.status, str(error))
            return
        self._member.started(start)
        for index, process in enumerate(start.processes):
            if process.probe_port:
                self._loop.in_background(self._probe, start, index, self._run_over)

    def _fetch_table(self, start: Start, over: threading.Event) -> None:
        for outcome in fetch_attempts(self._settings, start.run, over):
            self._loop.post(self._on_table, start, outcome)

    def _on_table(self, start: Start, outcome: bytes | NoAnswer) -> None:
        if start is not self._member.pending:
            return
        if isinstance(outcome, NoAnswer):
            self._member.detail = f"no rank table yet: {outcome}"
        else:
            self._member.detail = ""
            self._start(start, outcome)

    def _probe(self, start: Start, index: int, over: threading.Event) -> None:
        for passed in probe_results(
            start.address,
            start.processes[index],
            over,
            period_seconds=self._settings.probe_period_seconds,
            timeout_seconds=self._settings.probe_timeout_seconds,
        ):
            self._loop.post(self._member.probed, start.run, index, passed)

    def _leave(self, number: int) -> None:
        if not self._member.ending:
            self._member.told_to_leave(number)
            self._known = ""  # So that the answer, which is the proof of delivery, is not held back.
            self._farewell_until = time.monotonic() + _FAREWELL_SECONDS
            self._report()
        if self._member.live:
            self._processes.pass_on(number)

    def _report(self) -> None:
        member = self._member
        report = Report(member.activity, member.run, member.detail, self._known)
        if report != self._unanswered:
            self._unanswered = report
            self._check_ins.send(report)
        self._say_once("activity", ": ".join(filter(None, (member.activity.value, member.detail))))

    def _on_answer(self, report: Report, answer: Order | NoAnswer) -> None:
        if report is not self._unanswered:
            return  # It answers a state that has passed. If the order stands, the next answer repeats it.
        if report.activity is Activity.LEAVING:
            self._farewell_until = 0
        if isinstance(answer, NoAnswer):
            self._say_once("trouble", f"{answer}; retrying")
            return
        if self._said.pop("trouble", ""):
            say("the assembler answers")
        self._unanswered, self._known = None, answer.tag
        self._say_once("order", answer.message if answer.action is Action.WAIT else "")
        self._member.obey(answer)

    def _say_once(self, topic: str, text: str) -> None:
        if text and text != self._said.get(topic) and text != Activity.STARTING.value:  # `_start` says more.
            say(text)
        self._said[topic] = text
