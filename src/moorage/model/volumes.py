"""Volumes, as far as they decide where a pod may go."""

from msgspec import Struct


class Volume(Struct, frozen=True, order=True):
    id: str  # The same for every pod that uses it. A node attaches it once, however many do.
    driver: str = ""  # Whose attach limit it counts against. Empty for none.
    sole: bool = False  # One pod in the whole cluster may use it.
    # It is yet to be made or chosen, and only one node can mount it, so pods that share it must go to the same.
    unbound: bool = False
