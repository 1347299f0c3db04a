"""Placement groups from Python, with Ray's calls."""

from moorage.dialects.names import NODE_ID_LABEL_KEY
from moorage.sdk.api import (
    PlacementGroup,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)
from moorage.sdk.groups import PlacementGroupRemoved

__all__ = [
    "NODE_ID_LABEL_KEY",
    "PlacementGroup",
    "PlacementGroupRemoved",
    "get_placement_group",
    "placement_group",
    "placement_group_table",
    "remove_placement_group",
]
