"""Moorage: a Kubernetes control plane for GPUs and NPUs."""

from typing import TYPE_CHECKING

__all__ = [
    "NODE_ID_LABEL_KEY",
    "PlacementGroup",
    "get_placement_group",
    "placement_group",
    "placement_group_table",
    "remove_placement_group",
]

if TYPE_CHECKING:
    from moorage.sdk import (
        NODE_ID_LABEL_KEY,
        PlacementGroup,
        get_placement_group,
        placement_group,
        placement_group_table,
        remove_placement_group,
    )
else:

    def __getattr__(name: str) -> object:
        # Imported on first use, because every command imports this module and most need no HTTP client.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from moorage import sdk

        return getattr(sdk, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
