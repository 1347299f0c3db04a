"""Which pod a token belongs to. The API server decides, and its verdicts are remembered."""

import asyncio
import base64
import hashlib
import logging
import re
from collections import OrderedDict
from http import HTTPStatus

import msgspec
from msgspec import Struct

from moorage.assembler.metrics import Metrics
from moorage.assembler.refusals import Refusal
from moorage.dialects.instances.keys import TOKEN_AUDIENCE
from moorage.inputs.json_text import MALFORMED
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.resources import Ref
from moorage.kube.reviews import User, owner_of

log = logging.getLogger(__name__)

REVIEWS_AT_ONCE = 32
MOST_WAITING = 16_384
MOST_REMEMBERED = 65_536

_REFUSED_SECONDS = 5
_UNDATED_SECONDS = 60
_TOKEN = re.compile(r"[-A-Za-z0-9._~+/]+=*")
_ACCOUNT = re.compile(r"system:serviceaccount:([^:]+):[^:]+")
_POD_NAME, _POD_UID = "authentication.kubernetes.io/pod-name", "authentication.kubernetes.io/pod-uid"
_CURE = f"Send a projected service account token with the audience {TOKEN_AUDIENCE}."


class _Claims(Struct):
    exp: float


class Tokens:
    def __init__(self, client: Client, metrics: Metrics) -> None:
        self._client = client
        self._clock = client.clock
        self._metrics = metrics
        # By the token's hash, with the time until which each holds. Apart, so that bad tokens push out no good one.
        self._accepted: OrderedDict[bytes, tuple[Ref, float]] = OrderedDict()
        self._refused: OrderedDict[bytes, tuple[str, float]] = OrderedDict()
        self._digests: dict[str, set[bytes]] = {}  # Of those accepted, by their pod's uid.
        self._reviews: dict[bytes, asyncio.Task[Ref | Refusal]] = {}
        self._turns = asyncio.Semaphore(REVIEWS_AT_ONCE)
        self._last_problem = ""

    async def pod_of(self, token: str) -> Ref:
        """Raises Refusal."""
        digest, now = hashlib.sha256(token.encode(errors="replace")).digest(), self._clock.monotonic()
        if (accepted := self._accepted.get(digest)) and now < accepted[1]:
            self._accepted.move_to_end(digest)
            return accepted[0]
        if not _TOKEN.fullmatch(token):
            raise Refusal(HTTPStatus.UNAUTHORIZED, f"The request has no bearer token. {_CURE}")
        if (refused := self._refused.get(digest)) and now < refused[1]:
            raise Refusal(HTTPStatus.UNAUTHORIZED, refused[0])
        if (review := self._reviews.get(digest)) is None:
            if len(self._reviews) >= MOST_WAITING:
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "Too many tokens are waiting to be reviewed.")
            review = self._reviews[digest] = asyncio.create_task(self._review(token, digest))
            review.add_done_callback(lambda _: self._reviews.pop(digest))
        await asyncio.wait([review])  # One caller that gives up must not cancel it for the others.
        if review.cancelled():
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "This replica no longer leads.")
        if isinstance(verdict := review.result(), Refusal):
            raise verdict
        return verdict

    def forget(self, uid: str) -> None:
        for digest in self._digests.pop(uid, ()):
            del self._accepted[digest]

    def close(self) -> None:
        for review in self._reviews.values():
            review.cancel()

    async def _review(self, token: str, digest: bytes) -> Ref | Refusal:
        try:
            async with self._turns:
                owner = await owner_of(self._client, token, audience=TOKEN_AUDIENCE)
        except KubeError as error:
            if str(error) != self._last_problem:
                log.warning("cannot review a token: %s", error)
            self._last_problem = str(error)
            self._metrics.reviews.labels("failed").inc()
            return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The token cannot be reviewed. See the assembler's log.")
        self._last_problem = ""
        if isinstance(verdict := _verdict(owner), str):
            self._metrics.reviews.labels("refused").inc()
            self._refused[digest] = verdict, self._clock.monotonic() + _REFUSED_SECONDS
            if len(self._refused) > MOST_REMEMBERED:
                self._refused.popitem(last=False)
            return Refusal(HTTPStatus.UNAUTHORIZED, verdict)
        self._metrics.reviews.labels("accepted").inc()
        self._accept(digest, verdict, self._seconds_left(token))
        return verdict

    def _accept(self, digest: bytes, pod: Ref, seconds: float) -> None:
        self._accepted[digest] = pod, self._clock.monotonic() + seconds
        self._digests.setdefault(pod.uid, set()).add(digest)
        if len(self._accepted) > MOST_REMEMBERED:
            oldest, (owner, _) = self._accepted.popitem(last=False)
            self._digests[owner.uid].remove(oldest)
            if not self._digests[owner.uid]:
                del self._digests[owner.uid]

    def _seconds_left(self, token: str) -> float:
        """By the token's own claim, whose signature the API server has just checked."""
        try:
            claims = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), type=_Claims)
        except (IndexError, ValueError, *MALFORMED):
            return _UNDATED_SECONDS
        return claims.exp - self._clock.now().timestamp()


def _verdict(owner: User | None) -> Ref | str:
    """The token's pod, or what is wrong with it."""
    if owner is None:
        return f"The token is forged, has expired or is for another audience. {_CURE}"
    account, extra = _ACCOUNT.fullmatch(owner.username), owner.extra
    if not (account and extra.get(_POD_NAME) and extra.get(_POD_UID)):
        return f"The token is not bound to a pod. {_CURE}"
    return Ref(account[1], extra[_POD_NAME][0], extra[_POD_UID][0])
