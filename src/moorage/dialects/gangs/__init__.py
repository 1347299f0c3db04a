"""Reads how pods declare gangs, one module for each format. docs/declaring-gangs.md describes them."""

from moorage.dialects.gangs.declarations import OWNER_KINDS, declare, owner_keys
from moorage.dialects.gangs.disagreements import disagreement
from moorage.dialects.gangs.native import gang_named
from moorage.dialects.gangs.owners import OwnerKey, OwnerKind, Owners

__all__ = ["OWNER_KINDS", "OwnerKey", "OwnerKind", "Owners", "declare", "disagreement", "gang_named", "owner_keys"]
