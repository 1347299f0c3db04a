"""Reading a request's body without letting the sender choose how much memory that takes."""

from array import array
from itertools import accumulate

from aiohttp import hdrs, web

from moorage.model.errors import InvalidInput

_MIB = 2**20
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # As signed bytes: one level down, or one up.
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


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


def check_nesting(body: bytes, deepest: int) -> None:
    """Refuses JSON that is nested too deeply for a decoder's stack. Takes linear time, whatever the bytes are."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    if max(accumulate(array("b", outside_strings.translate(_STEPS, _NOT_BRACKETS))), default=0) > deepest:
        raise InvalidInput(f"The body is nested more deeply than the limit of {deepest} levels.")


def _too_large(limit_bytes: int) -> web.HTTPException:
    limit = f"{limit_bytes} bytes" if limit_bytes % _MIB else f"{limit_bytes // _MIB} MiB"
    refusal = web.HTTPRequestEntityTooLarge(limit_bytes, 0, text=f"The body is larger than the limit of {limit}.\n")
    refusal.force_close()  # The rest of the body is still on its way.
    return refusal
