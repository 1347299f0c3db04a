"""On the ticket-directory route a container's own spec has the last word on its variables, so it is checked."""

from collections.abc import Mapping

from moorage.agent.outfits import Refusal
from moorage.agent.platform import Tenant
from moorage.dialects.limits import annotation_key

VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_SHOWS_NOTHING = ("", "none", "void")


def check_blindfold(tenant: Tenant) -> None:
    if VISIBLE in tenant.wired or tenant.env.get(VISIBLE, "") not in _SHOWS_NOTHING:
        raise Refusal(
            f"container {tenant.container} sets {VISIBLE}, which could show it GPUs that it was not given. "
            "Remove the variable: its own GPUs are visible without it."
        )


def check_limits(tenant: Tenant, limits: Mapping[str, str]) -> None:
    for variable, value in limits.items():
        key = annotation_key(tenant.container, variable)
        if tenant.wired.get(variable) != key:
            raise Refusal(
                f"container {tenant.container} has a share of a GPU, and this node's runtime has no CDI, so the "
                f"container must take {variable} from the annotation {key} by a fieldRef. "
                "Moorage's webhook adds that to new pods when the scheduler runs with --wire-limits."
            )
        if tenant.annotations.get(key) != value:
            raise Refusal(
                f"annotation {key} must be {value!r}, as the grant of container {tenant.container} says, "
                "but it is missing or was changed. Create the pod again."
            )
