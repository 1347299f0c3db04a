"""The agent as a process: start-up, signals, probes and metrics."""

import asyncio
import contextlib
import fcntl
import logging
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from moorage.agent.metrics import exposition, health_exposition
from moorage.agent.service import Agent, Setup
from moorage.drivers.isolated import IsolatedDriver
from moorage.drivers.protocol import DriverError, Reading
from moorage.http.guard import Guard
from moorage.http.listening import serving
from moorage.http.probes import ProbesPort, monitoring_app
from moorage.kube.client import connect
from moorage.kube.process import cancel_on_signals
from moorage.model.errors import MoorageError

log = logging.getLogger(__name__)

_READINGS_SECONDS = 2  # Scrapes this close together share one call, so that they cannot crowd out a container's start.


def run(setup: Setup, driver: Sequence[str], kubeconfig: Path | None, context: str | None, probes: ProbesPort) -> None:
    """Run until SIGINT or SIGTERM."""
    with _alone_in(setup.host.state), contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_serve(setup, driver, kubeconfig, context, probes))
    log.info("stopped")


@contextlib.contextmanager
def _alone_in(state: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            state.chmod(0o700)  # The kubelet makes a hostPath open to all, and containers' lock folders lie in it.
            fcntl.flock(stack.enter_context((state / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MoorageError(f"another agent is using {state}. A node has only one.") from None
        except OSError as error:
            raise MoorageError(
                f"cannot use {state}: {error.strerror}. The agent needs root, or another --state-dir."
            ) from None
        yield


async def _serve(
    setup: Setup, arguments: Sequence[str], kubeconfig: Path | None, context: str | None, probes: ProbesPort
) -> None:
    loop, driver = asyncio.get_running_loop(), IsolatedDriver(*arguments)
    cancel_on_signals()
    loop.add_signal_handler(signal.SIGHUP, lambda: None)
    async with connect(kubeconfig, context) as client:
        agent = Agent(client, driver, setup)
        loop.add_signal_handler(signal.SIGHUP, agent.look_again)
        try:
            async with serving(_app(agent, driver, probes.guard(client)), probes.address, ssl=probes.tls):
                await agent.run()
        finally:
            await driver.close()


def _app(agent: Agent, driver: IsolatedDriver, guard: Guard | None) -> web.Application:
    reading = asyncio.Lock()
    latest: tuple[float, Sequence[Reading] | None] = (-float("inf"), None)

    async def why_not_ready() -> str:
        return agent.why_not_ready()

    async def metrics(_request: web.Request) -> web.Response:
        nonlocal latest
        async with reading:
            if (now := asyncio.get_running_loop().time()) - latest[0] >= _READINGS_SECONDS:
                try:
                    latest = (now, None if agent.problem or agent.care.resetting else await driver.readings())
                except DriverError as error:
                    log.warning("cannot read the devices: %s", error)
                    latest = (now, None)
        body = exposition(agent.stock, latest[1], agent.pods.by_uid)
        body += health_exposition(agent.health.groups, agent.health.report, agent.care.resets)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    return monitoring_app(why_not_ready, metrics, guard)
