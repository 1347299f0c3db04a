"""Reading a request's body without letting the sender choose how much memory that takes."""

from aiohttp import hdrs, web

from moorage.inputs.files import size_text


async def read_body(request: web.Request, limit_bytes: int) -> bytes:
    """The whole body. Raises HTTP 413 as soon as it is known to pass the limit, and 415 if it is compressed."""
    if request.headers.get(hdrs.CONTENT_ENCODING, "identity").lower() != "identity":
        raise web.HTTPUnsupportedMediaType(text="Compressed bodies are not accepted. Send no Content-Encoding.\n")
    if (request.content_length or 0) > limit_bytes:
        raise _too_large(limit_bytes)
    chunks: list[bytes] = []
    size = 0
    try:
        async for chunk in request.content.iter_any():
            size += len(chunk)
            if size > limit_bytes:
                raise _too_large(limit_bytes)
            chunks.append(chunk)
    except (web.RequestPayloadError, ConnectionError):
        raise web.HTTPBadRequest(text="The body was cut short or badly framed.\n") from None
    return b"".join(chunks)


def _too_large(limit_bytes: int) -> web.HTTPException:
    limit = size_text(limit_bytes)
    refusal = web.HTTPRequestEntityTooLarge(limit_bytes, 0, text=f"The body is larger than the limit of {limit}.\n")
    refusal.force_close()  # The rest of the body is still on its way.
    return refusal
