"""AdmissionReview on the wire. Versions v1 and v1beta1 agree in every field that is used here."""

import base64
from http import HTTPStatus
from typing import Annotated, Any, Literal

import msgspec

from moorage.dialects import objects
from moorage.dialects.admission.admit import Verdict
from moorage.dialects.admission.draft import Draft
from moorage.inputs.json_text import DEEPEST, MALFORMED, is_too_deep
from moorage.model.errors import InvalidInput


class _Kind(objects.Wire):
    kind: str
    group: str = ""


class _Request(objects.Wire):
    uid: Annotated[str, msgspec.Meta(min_length=1)]
    kind: _Kind
    operation: str
    namespace: str = ""
    object: msgspec.Raw = msgspec.Raw(b"null")


class Review(objects.Wire):
    api_version: Literal["admission.k8s.io/v1", "admission.k8s.io/v1beta1"]
    kind: Literal["AdmissionReview"]
    request: _Request


def read_review(body: bytes) -> Review:
    if is_too_deep(body):
        raise InvalidInput(f"The body is nested more deeply than the limit of {DEEPEST} levels.")
    try:
        return msgspec.json.decode(body, type=Review)
    except MALFORMED as error:
        raise InvalidInput(f"The body is not an AdmissionReview of version v1 or v1beta1: {error}") from None


def new_pod(review: Review) -> Draft | None:
    """None if the review is of anything but the creation of a pod."""
    request = review.request
    if request.operation != "CREATE" or request.kind != _Kind("Pod"):
        return None
    try:
        draft = Draft(request.object)
    except MALFORMED as error:
        raise InvalidInput(f"The review's request.object is not a pod: {error}") from None
    draft.pod.metadata.namespace = request.namespace or draft.pod.metadata.namespace
    return draft


def write_answer(review: Review, verdict: Verdict) -> bytes:
    response: dict[str, Any] = {"uid": review.request.uid, "allowed": not verdict.denial}
    if verdict.denial:
        response["status"] = {"code": HTTPStatus.FORBIDDEN, "reason": "Forbidden", "message": verdict.denial}
    elif verdict.patch:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(verdict.patch)).decode()}
    return msgspec.json.encode({"apiVersion": review.api_version, "kind": review.kind, "response": response})
