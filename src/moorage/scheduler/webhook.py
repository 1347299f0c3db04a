"""The mutating webhook over HTTP. It keeps no state, so every replica serves it."""

import logging
from collections.abc import Callable

from aiohttp import web

from moorage.dialects import objects
from moorage.dialects.admission.admit import Options, Verdict, admit
from moorage.dialects.admission.configuration import PATH
from moorage.dialects.admission.review import new_pod, read_review, write_answer
from moorage.dialects.catalog import Catalog
from moorage.http.bodies import check_nesting, read_body
from moorage.model.errors import InvalidInput

log = logging.getLogger(__name__)

# The API server takes a pod of up to 3 MiB, and its defaults and managed fields add to that.
BODY_LIMIT_BYTES = 8 * 2**20
DEEPEST = 100


def webhook_app(catalog: Catalog, options: Options, over_quota: Callable[[objects.Pod], str]) -> web.Application:
    """`over_quota` is shown each accelerator pod with its defaults, and answers with a refusal or with nothing."""

    async def review_pod(request: web.Request) -> web.Response:
        body = await read_body(request, BODY_LIMIT_BYTES)
        try:
            check_nesting(body, DEEPEST)
            review = read_review(body)
            draft = new_pod(review)
        except InvalidInput as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        verdict = admit(draft, catalog, options, over_quota) if draft else Verdict()
        if draft and verdict.denial:
            metadata = draft.pod.metadata
            log.debug("denied a pod", extra={"pod": f"{metadata.namespace}/{metadata.name}", "why": verdict.denial})
        return web.Response(body=write_answer(review, verdict), content_type="application/json")

    app = web.Application()
    app.router.add_post(PATH, review_pod)
    return app
