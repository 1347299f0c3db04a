"""A launcher: the real Member and the real JSON, with the threads, sockets and engine around them played here."""

import asyncio
import itertools

import msgspec

from moorage.assembler.refusals import Refusal
from moorage.launch import protocol
from moorage.launch.member import Member
from moorage.model.orders import Report
from tests.simulation.live.calls import call

_SIGTERM = 15
_PATIENCE_SECONDS = 15
_LONGEST_PAUSE_SECONDS = 3
_LONGEST_DELAY_SECONDS = 8


class Launcher:
    """`site` has the `replicas` to call, and hears of each `ordered` start."""

    def __init__(self, run, site, pod, name, token):
        self.pod, self.name = pod, name
        self.engine = None  # The Start whose processes have yet to end.
        self.was_ready_in = set()  # Runs.
        self.alive = True
        self._run, self._site, self._token, self._rng = run, site, token, run.random("launchers")
        self._member = Member(tolerated_misses=0)
        self._sequence = itertools.count(1)
        self._known = ""
        self._stopping = False
        self._cut_off_until = 0.0
        self._unanswered = self._delivery = None
        self._turn()

    def terminate(self):
        self._member.told_to_leave(_SIGTERM)
        self._known = ""
        self._turn()

    def kill(self):
        self.alive, self.engine = False, None
        self._delivery.cancel()

    def lose_engine(self):
        self._member.exited(0, 1)
        self._turn()

    def probe(self, start, passes):
        if self.alive and self.engine is start:
            self._member.probed(start.run, 0, passes)
            self._turn()

    def cut_off(self, seconds):
        self._cut_off_until = self._run.clock.monotonic() + seconds

    def _turn(self):
        """As Supervisor's."""
        member = self._member
        if not member.live and not self.engine:
            member.nothing_left()
            if start := member.pending:
                self.engine = start
                member.started(start)
                self._run.later(self._seconds(6), self.probe, start, True)
        elif not member.live and not self._stopping:
            self._stopping = True
            self._run.later(self._seconds(10), self._engine_ended)
        if member.activity is protocol.Activity.READY:
            self.was_ready_in.add(member.run)
        if (report := protocol.Report(member.activity, member.run, member.detail, self._known)) != self._unanswered:
            self._unanswered = report
            if self._delivery:
                self._delivery.cancel()
            self._delivery = asyncio.create_task(self._deliver(report))

    def _engine_ended(self):
        self.engine, self._stopping = None, False
        if self.alive:
            self._turn()

    async def _deliver(self, report):
        pause = 0.5
        while not (order := await self._exchange(report)):
            await asyncio.sleep(pause * self._rng.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        self._unanswered, self._known, self._delivery = None, order.tag, None
        self._member.obey(order)
        self._turn()

    async def _exchange(self, report):
        """A request that is on its way arrives, even if its launcher has given it up or died."""
        weather, answer = self._run.weather, asyncio.get_running_loop().create_future()
        body = protocol.write_report(report, launcher=self.name, sequence=next(self._sequence), claims_master=False)
        fault = weather.draw(weather.wire_faults)
        if fault == "lost request" or (self._run.stormy and self._run.clock.monotonic() < self._cut_off_until):
            return None
        delay = weather.seconds(_LONGEST_DELAY_SECONDS) if fault in ("delayed request", "late request") else 0
        self._run.later(weather.latency + delay, self._arrive, body, answer)
        if fault == "late request":
            return None
        timer = self._run.later(_PATIENCE_SECONDS, _settle, answer, None)
        order = await answer
        timer.cancel()
        if fault == "delayed answer":
            await asyncio.sleep(weather.seconds(_LONGEST_DELAY_SECONDS))
        return order and fault != "lost answer" and protocol.read_order(order)

    def _arrive(self, body, answer):
        """A Service sends it to the leader, unless it has yet to learn who that is."""
        processes = [replica.process for replica in self._site.replicas if replica.process]
        if not (self._run.stormy and self._rng.random() < 0.1):
            processes = [process for process in processes if process.program.current_term()]
        if processes:
            process = self._rng.choice(processes)
            task = call(process, self._answer(process.program, body))
            task.add_done_callback(lambda _: _settle(answer, None if task.cancelled() else task.result()))
        else:
            _settle(answer, None)

    async def _answer(self, assembler, body):
        try:
            order = await assembler.check_in(self._token, msgspec.json.decode(body, type=Report))
        except Refusal:
            return None
        if order.start:
            self._site.ordered(self, order.start)
        return msgspec.json.encode(order)

    def _seconds(self, most):
        return 0.1 + most * self._rng.random() ** 3


def _settle(answer, result):
    if not answer.done():
        answer.set_result(result)
