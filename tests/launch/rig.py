"""Real launchers and engines around a stand-in assembler, which speaks through the model's own types."""

import asyncio
import json
import os
import sys
from pathlib import Path

import msgspec
from aiohttp import web

from moorage.model.orders import Action, Order, Process, Report, Start

ENGINE = (sys.executable, "-IS", str(Path(__file__).with_name("engine.py")))
PATIENCE_SECONDS = 60


class Assembler:
    def __init__(self):
        self.reports, self.tokens, self.refusals = [], [], 0
        self.refusal = None  # Makes the answer to every check-in.
        self.tables, self.table_requests = {}, []
        self.healthy, self.probes = False, 0  # It also answers for the engine, at /health.
        self._order = Order(action=Action.WAIT, tag="0", hold_seconds=600)
        self._news = asyncio.Event()
        self.app = web.Application(handler_args={"handler_cancellation": True})
        self.app.router.add_post("/v1/check-in", self._check_in)
        self.app.router.add_get("/v1/rank-table", self._rank_table)
        self.app.router.add_get("/health", self._health)

    def order(self, action, **fields):
        self._order = Order(action=action, tag=str(int(self._order.tag) + 1), hold_seconds=600, **fields)
        self._announce()

    def start(self, run, *processes, **fields):
        start = Start(run=run, generation=1, node_rank=0, address="127.0.0.1", processes=processes or (Process(),))
        self.order(Action.RUN, start=msgspec.structs.replace(start, **fields))

    def refuse(self, refusal):
        self.refusal = refusal
        self._announce()

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not condition():
                await self._news.wait()

    async def hears(self, activity):
        """The report of a launcher that is doing this, and knows the standing order."""
        wanted = (activity, self._order.tag)
        await self.until(lambda: self.reports and (self.reports[-1].activity, self.reports[-1].known) == wanted)
        return self.reports[-1]

    def _announce(self):
        self._news.set()
        self._news = asyncio.Event()

    async def _check_in(self, request):
        report = msgspec.json.decode(await request.read(), type=Report)
        self.tokens.append(request.headers["Authorization"])
        if not self.reports or report.sequence > self.reports[-1].sequence:
            self.reports.append(report)
        self._announce()
        while report.known == self._order.tag and not self.refusal:
            await self._news.wait()
        if self.refusal:
            self.refusals += 1
            self._announce()
            return self.refusal()
        return web.Response(body=msgspec.json.encode(self._order))

    async def _rank_table(self, request):
        self.table_requests.append(request.query["run"])
        self._announce()
        if request.query["run"] not in self.tables:
            return web.json_response({"error": "not ready"}, status=503)
        answer = web.json_response(self.tables[request.query["run"]])
        answer.enable_compression()
        return answer

    async def _health(self, _request):
        self.probes += 1
        self._announce()
        return web.Response(status=200 if self.healthy else 500)


class Engine:
    def __init__(self, reader, writer, *, pid, arguments, environment, table):
        self._reader, self.writer = reader, writer
        self.pid, self.arguments, self.environment, self.table = pid, arguments, environment, table

    @property
    def exists(self):
        """Even as a zombie."""
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return False
        return True

    async def says(self):
        """None once it has ended."""
        return json.loads(await asyncio.wait_for(self._reader.readline(), PATIENCE_SECONDS) or "null")

    async def do(self, order):
        self.writer.write(f"{order}\n".encode())
        return await self.says()


class Pod:
    def __init__(self, archive, directory):
        self.assembler = Assembler()
        self.token_file, self.termination_log = directory / "token", directory / "termination-log"
        self.token_file.write_text("first\n")
        self.termination_log.touch()
        self.environment = {
            "PATH": os.environ["PATH"],
            "MOORAGE_TOKEN_FILE": str(self.token_file),
            "MOORAGE_TERMINATION_LOG": str(self.termination_log),
            "MOORAGE_SCRATCH_DIR": str(directory),
            "MOORAGE_PROBE_PERIOD": "0.02",
        }
        self.engines, self.launcher = [], None
        self._archive, self._arrivals = archive, asyncio.Queue()

    async def launch(self, *flags, command=ENGINE, **variables):
        python = os.environ.get("MOORAGE_LAUNCH_PYTHON", sys.executable)  # To try another version.
        self.launcher = await asyncio.create_subprocess_exec(
            *(python, "-IS", self._archive, *flags, "--", *command),
            env=self.environment | variables,
            stderr=asyncio.subprocess.PIPE,
        )

    async def running(self, *flags, processes=1):
        await self.launch(*flags)
        self.assembler.start("run-1", *(Process(arguments=(str(index),)) for index in range(processes)))
        engines = [await self.engine() for _ in range(processes)]
        await self.assembler.hears("ready")
        return sorted(engines, key=lambda engine: engine.arguments)

    async def greet(self, reader, writer):
        self.engines.append(Engine(reader, writer, **json.loads(await reader.readline())))
        self._arrivals.put_nowait(self.engines[-1])

    async def engine(self):
        return await asyncio.wait_for(self._arrivals.get(), PATIENCE_SECONDS)

    async def prints(self, text):
        """The lines up to the first that has it."""
        lines = []
        async with asyncio.timeout(PATIENCE_SECONDS):
            async for line in self.launcher.stderr:
                lines.append(line.decode())
                if text in lines[-1]:
                    return lines
        raise AssertionError(lines)

    async def status(self):
        return await asyncio.wait_for(self.launcher.wait(), PATIENCE_SECONDS)

    async def close(self):
        if self.launcher and self.launcher.returncode is None:
            self.launcher.kill()
        for engine in self.engines:
            engine.writer.close()
        if self.launcher:
            await self.status()
