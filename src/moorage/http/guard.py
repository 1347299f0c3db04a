"""Who is calling, and whether they may. The API server decides, and its verdicts are remembered for a short while."""

import asyncio
import hashlib
import logging
import re
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Generic, TypeVar

import msgspec
from aiohttp import hdrs, web

from moorage.kube.client import Client
from moorage.kube.clock import Clock
from moorage.kube.errors import KubeError
from moorage.kube.reviews import Right, User, is_allowed, owner_of
from moorage.model.errors import MoorageError

log = logging.getLogger(__name__)

T = TypeVar("T")

TRUSTED_SECONDS = 10  # As long as the API server itself trusts a token that it has checked.
REFUSED_SECONDS = 5
REVIEW_SECONDS = 5  # With the wait for a turn. Scrapes and admission give up after 10.
REVIEWS_AT_ONCE = 8
MOST_WAITING = 256
MOST_REMEMBERED = 1024

_TOKEN = re.compile(r"[!-~]+")


class Denied(MoorageError):
    """Its text is fit for whoever called."""

    def __init__(self, status: HTTPStatus, text: str) -> None:
        super().__init__(text)
        self.status = status

    def response(self) -> web.Response:
        return web.Response(status=int(self.status), text=f"{self}\n", headers=challenge(self.status))


def challenge(status: int) -> dict[str, str]:
    """The headers that an answer with this status must have."""
    return {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}


def bearer_token(request: web.Request) -> str:
    """Empty if there is none."""
    scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def certificate_holder(request: web.Request) -> User:
    """Named as the API server would: the common name is the user, and the organizations are groups. Raises Denied."""
    certificate = request.get_extra_info("peercert") or {}  # Empty unless the listener's CA signed it.
    subject = [pair for names in certificate.get("subject", ()) for pair in names]
    if not (name := dict(subject).get("commonName")):
        raise Denied(HTTPStatus.FORBIDDEN, "Show a client certificate whose common name is a Kubernetes user.")
    groups = (value for key, value in subject if key == "organizationName")
    return User(username=name, groups=(*groups, "system:authenticated"))


class Guard:
    """Every method raises Denied: 401 for the token, 403 for the right, and 503 if the API server gives no verdict."""

    def __init__(self, client: Client, *, trusted_seconds: float = TRUSTED_SECONDS) -> None:
        self._client = client.impatient()
        # Apart, so that strangers with bad tokens delay nobody who is known already.
        self._owners = _Verdicts[User | None](client.clock, trusted_seconds)
        self._rights = _Verdicts[bool](client.clock, trusted_seconds)

    async def authenticate(self, token: str) -> User:
        if not _TOKEN.fullmatch(token):
            raise Denied(HTTPStatus.UNAUTHORIZED, "Send a Kubernetes token as a bearer token.")
        if (user := await self._owners.get(token.encode(), lambda: owner_of(self._client, token))) is None:
            raise Denied(HTTPStatus.UNAUTHORIZED, "The API server does not accept the token. Send a fresh one.")
        return user

    async def authorize(self, user: User, right: Right) -> None:
        async def review() -> bool:
            # Neither kube-scheduler nor Prometheus shows the text of a refusal.
            if not (allowed := await is_allowed(self._client, user, right)):
                log.warning("a caller lacks a right", extra={"user": user.username, "right": str(right)})
            return allowed

        if not await self._rights.get(msgspec.json.encode((user, right)), review):
            raise Denied(HTTPStatus.FORBIDDEN, f"{user.username} may not {right}. Bind it to a role that allows that.")


class _Verdicts(Generic[T]):
    """Answers to one kind of question, where a false one is a refusal. Questions are kept only as hashes."""

    def __init__(self, clock: Clock, trusted_seconds: float) -> None:
        self._clock = clock
        self._trusted_seconds = trusted_seconds
        # With the time until which each holds. Apart, so that refusals push out no acceptance.
        self._accepted: OrderedDict[bytes, tuple[T, float]] = OrderedDict()
        self._refused: OrderedDict[bytes, tuple[T, float]] = OrderedDict()
        self._reviews: dict[bytes, asyncio.Task[T | Denied]] = {}
        self._turns = asyncio.Semaphore(REVIEWS_AT_ONCE)
        self._last_problem = ""

    async def get(self, question: bytes, ask: Callable[[], Awaitable[T]]) -> T:
        digest = hashlib.sha256(question).digest()
        for known in (self._accepted.get(digest), self._refused.get(digest)):
            if known and self._clock.monotonic() < known[1]:
                return known[0]
        if (review := self._reviews.get(digest)) is None:
            if len(self._reviews) >= MOST_WAITING:
                raise Denied(HTTPStatus.SERVICE_UNAVAILABLE, "Too many callers are waiting to be checked. Try again.")
            review = self._reviews[digest] = asyncio.create_task(self._review(digest, ask))
            review.add_done_callback(lambda _: self._reviews.pop(digest))
        # One caller that gives up must not cancel it for the others.
        if isinstance(verdict := await asyncio.shield(review), Denied):
            raise verdict
        return verdict

    async def _review(self, digest: bytes, ask: Callable[[], Awaitable[T]]) -> T | Denied:
        try:
            async with self._clock.timeout(REVIEW_SECONDS), self._turns:
                verdict = await ask()
        except (KubeError, TimeoutError) as error:
            if (problem := str(error) or f"no verdict in {REVIEW_SECONDS} s") != self._last_problem:
                log.warning("cannot check a caller", extra={"error": problem})
            self._last_problem = problem
            return Denied(HTTPStatus.SERVICE_UNAVAILABLE, "The API server gave no verdict. See this service's log.")
        self._last_problem = ""
        known, seconds = (self._accepted, self._trusted_seconds) if verdict else (self._refused, REFUSED_SECONDS)
        known[digest] = verdict, self._clock.monotonic() + seconds
        known.move_to_end(digest)
        if len(known) > MOST_REMEMBERED:
            known.popitem(last=False)
        return verdict
