"""How the devices inside one node are connected."""

from msgspec import Struct

from moorage.model.devices import Kind

MAX_WIRED_DEVICES = 64  # On a node whose links are known.
MAX_RINGS = 8
MAX_LINK_SCORE = 1_000_000

Group = tuple[int, ...]  # Devices, by position among their node's, in order.


class Wiring(Struct, frozen=True, kw_only=True, cache_hash=True):
    """The links among a node's devices of one kind. It names no device, so nodes of one build share it."""

    kind: Kind
    members: Group
    # How well two devices work together, by position. Symmetric, and never a reason to refuse a set.
    closeness: tuple[tuple[int, ...], ...]
    counts: tuple[int, ...]  # How many devices one container may have, in rising order.
    # A container's devices lie in one ring or module if one is large enough. Otherwise they come from the fewest
    # rings, at the same places in each, or as whole modules. A kind has rings or modules, never both.
    rings: tuple[Group, ...] = ()
    modules: tuple[Group, ...] = ()

    @property
    def group_size(self) -> int:
        """That of a complete ring or module. A smaller one has lost devices."""
        return max(map(len, self.rings or self.modules), default=len(self.members))

    @property
    def complete_groups(self) -> list[Group]:
        size = self.group_size
        return [group for group in self.rings or self.modules if len(group) == size]

    def groups_for(self, count: int) -> int:
        """How many rings or modules `count` devices must span."""
        return -(-count // self.group_size)

    def can_form(self, count: int) -> bool:
        """Whether the rings or modules of an idle node hold any set of that size."""
        spanned = self.groups_for(count)
        if spanned == 1:
            return True
        divisor = spanned if self.rings else self.group_size
        return count % divisor == 0 and spanned <= len(self.complete_groups)
