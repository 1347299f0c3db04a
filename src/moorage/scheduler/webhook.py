"""The mutating webhook over HTTP. It keeps no state, so every replica serves it."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from moorage.dialects import objects
from moorage.dialects.admission.admit import OVER_QUOTA, Options, Verdict, admit
from moorage.dialects.admission.configuration import PATH
from moorage.dialects.admission.launcher import Launcher
from moorage.dialects.admission.review import new_pod, read_review, write_answer
from moorage.dialects.catalog import Catalog
from moorage.http.bodies import read_body
from moorage.http.guard import Denied, Guard, certificate_holder
from moorage.http.tls import read_ca
from moorage.kube.reviews import ResourceRight
from moorage.launch.errors import BadSettings
from moorage.launch.settings import assembler_url
from moorage.model.errors import InvalidInput

log = logging.getLogger(__name__)

# The API server takes a pod of up to 3 MiB, and its defaults and managed fields add to that.
BODY_LIMIT_BYTES = 8 * 2**20

_READ_QUOTAS = ResourceRight("list", "resourcequotas")

QuotaCheck = Callable[[objects.Pod], str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Callers:
    """Who reaches the webhook, and so who may learn of quotas.

    Even a bare denial tells: whoever can send pods of any size finds what a namespace has left by bisection.
    """

    local: bool = True  # It listens on loopback.
    certified: bool = False  # A caller must show a client certificate.
    open_quota: bool = False  # Anyone may learn whether a pod fits its quota.


_LOCAL = Callers()


class LauncherSource:
    """Call it for the launcher to add now, which has the last usable contents of the CA's file."""

    def __init__(self, image: str, url: str, ca_file: Path | None) -> None:
        try:
            assembler_url(url)
        except BadSettings as error:
            raise InvalidInput(f"--assembler-url: {error}") from None
        self._image, self._url, self._ca_file = image, url, ca_file
        self._ca = read_ca(ca_file) if ca_file else ""
        self._problem = ""

    def __call__(self) -> Launcher:
        if self._ca_file:
            try:
                self._ca, self._problem = read_ca(self._ca_file, checked=self._ca), ""
            except InvalidInput as error:
                if str(error) != self._problem:
                    log.warning("keeping the assembler's last good CA", extra={"error": str(error)})
                self._problem = str(error)
        return Launcher(image=self._image, assembler_url=self._url, assembler_ca=self._ca)


def webhook_app(
    catalog: Catalog, options: Options, over_quota: QuotaCheck, callers: Callers = _LOCAL, guard: Guard | None = None
) -> web.Application:
    """`over_quota` is shown each accelerator pod with its defaults, and answers with a refusal or with nothing."""

    def for_strangers(pod: objects.Pod) -> str:
        return OVER_QUOTA if callers.open_quota and over_quota(pod) else ""

    async def quota_check_for(request: web.Request) -> QuotaCheck:
        """Raises Denied."""
        holder = certificate_holder(request) if callers.certified else None
        if callers.local:
            return over_quota
        if holder and guard:
            with contextlib.suppress(Denied):  # Pods must still be admitted. Quotas are checked again at placement.
                await guard.authorize(holder, _READ_QUOTAS)
                return over_quota
        return for_strangers

    async def review_pod(request: web.Request) -> web.Response:
        try:
            quota_check = await quota_check_for(request)
        except Denied as denied:
            return denied.response()
        body = await read_body(request, BODY_LIMIT_BYTES)
        try:
            review = read_review(body)
            draft = new_pod(review)
        except InvalidInput as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        verdict = admit(draft, catalog, options, quota_check) if draft else Verdict()
        if draft and verdict.denial:
            metadata = draft.pod.metadata
            log.debug("denied a pod", extra={"pod": f"{metadata.namespace}/{metadata.name}", "why": verdict.denial})
        return web.Response(body=write_answer(review, verdict), content_type="application/json")

    app = web.Application()
    app.router.add_post(PATH, review_pod)
    return app
