"""The pod that a service runs in."""

import os

from moorage.kube.resources import Ref
from moorage.model.errors import InvalidInput


def own_pod() -> Ref:
    if not (os.environ.get("POD_NAMESPACE") and os.environ.get("POD_NAME")):
        raise InvalidInput(
            "--leader-label needs the variables POD_NAMESPACE and POD_NAME. Set them by the downward API."
        )
    return Ref(os.environ["POD_NAMESPACE"], os.environ["POD_NAME"], "")
