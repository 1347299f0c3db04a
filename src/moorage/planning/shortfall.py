"""Why a gang fits nowhere, for people: "needs 8 nodes in one rack; the best, rack-3, has 6"."""

import numpy as np
from msgspec import Struct

from moorage.model.gangs import Strategy
from moorage.model.wording import counted
from moorage.placement.ledger import Ledger
from moorage.planning.layout import Layout
from moorage.planning.needs import Needs
from moorage.planning.tree import Ids


class Shortfall(Struct, frozen=True):
    text: str  # Follows the gang's name.
    limited: bool = False  # The search was cut short, so the gang may fit after all.
    over_quota: bool = False


def describe(ledger: Ledger, layout: Layout, needs: Needs, noun: str, *, repairing: bool, limit: int = 0) -> Shortfall:
    """`limit` is the bound that stopped the search, if one did."""
    levels, tree, pinned = layout.topology.levels, layout.tree, layout.pinned_level
    present = ledger.table.arrays.nodes["open"][: tree.size(len(levels) - 1)]
    for level, rule in enumerate(layout.rules[:-1]):
        if rule.needs_label and not (tree.labelled[level][tree.domains[level]] & present).any():
            return Shortfall(f"needs nodes with the label {levels[level].key}, and no node has it")
    more = "more " if repairing else ""
    best = next(iter(layout.paths.values()))[pinned] if repairing and pinned >= 0 else _roomiest(layout, needs)
    name = _name(ledger, layout, best)
    if pinned < 0:
        where, subject = "", "the cluster"
    elif repairing:
        where, subject = f" in its {levels[pinned].noun}", name
    else:
        where, subject = (
            f" {'on' if pinned + 1 == len(levels) else 'in'} one {levels[pinned].noun}",
            f"the best, {name},",
        )
    terms = _other_terms(layout)
    short = [bound for bound in needs.bounds if bound.by_level[pinned][best] < bound.members]
    if limit or not short:
        wish = f"needs room for {counted(len(needs.wanted), more + noun)}{where}{terms}"
        if limit:
            return Shortfall(f"{wish}; the search found none within its limit of {limit:,} placements", limited=True)
        return Shortfall(
            f"{wish}; {subject} has no arrangement that holds {'them all' if len(needs.wanted) > 1 else 'it'}"
        )
    bound = max(short, key=lambda bound: bound.members)
    has = int(bound.by_level[pinned][best])
    part = f" of its {len(needs.wanted):,}" if bound.members < len(needs.wanted) else ""
    apart = next((level for level, rule in enumerate(layout.rules) if rule.exclusive and not rule.unit), None)
    if apart is not None and not part and has == np.count_nonzero(bound.by_level[apart][_within(layout, apart, best)]):
        wish = counted(bound.members, more + levels[apart].noun)
        return Shortfall(f"needs {wish}{where}, one for each {noun}; {subject} has {has:,}")
    inside = _within(layout, len(levels) - 1, best)
    if has and not part and not layout.sliced and pinned + 1 < len(levels) and bound.by_level[-2][inside].max() == 1:
        return Shortfall(f"needs {counted(bound.members, more + 'node')}{where}{terms}; {subject} has {has:,}")
    wish = f"{bound.members:,}{part} {more}{noun}s" if part else counted(bound.members, more + noun)
    if not has and not repairing and pinned >= 0 and not bound.by_level[pinned].any():
        return Shortfall(f"needs room for {wish}{where}{terms}; no {levels[pinned].noun} has room for even one")
    return Shortfall(f"needs room for {wish}{where}{terms}; {subject} has " + (f"room for {has:,}" if has else "none"))


def _within(layout: Layout, level: int, home: int) -> Ids:
    """The domains of a level that lie in one of the pinned level's."""
    tree, pinned = layout.tree, layout.pinned_level
    return np.unique(tree.domains[level][tree.domains[pinned] == home] if pinned >= 0 else tree.domains[level])


def _roomiest(layout: Layout, needs: Needs) -> int:
    level = layout.pinned_level
    met = np.array([np.minimum(bound.by_level[level] / bound.members, 1) for bound in needs.bounds])
    return int((met.min(axis=0) + met.mean(axis=0) / 1000).argmax())


def _name(ledger: Ledger, layout: Layout, domain: int) -> str:
    level = layout.pinned_level
    if 0 <= level < len(layout.tree.names):
        return layout.tree.names[level][domain]
    return book.node.name if (book := ledger.rows.get(domain)) else ""


def _other_terms(layout: Layout) -> str:
    terms = ""
    for position, level in enumerate(layout.topology.levels):
        if level.slice_size:
            terms += f", each {level.slice_size:,} in one {level.noun}"
        if level.strategy is Strategy.STRICT_SPREAD and (position + 1 < len(layout.rules) or level.slice_size):
            terms += f", one {'slice ' if layout.rules[position].unit else ''}to a {level.noun}"
        elif level.strategy is Strategy.STRICT_SPREAD:
            terms += ", none shared"
        elif level.strategy is Strategy.STRICT_PACK and position > layout.pinned_level:
            terms += f", with one {level.noun} in each {layout.topology.levels[position - 1].noun}"
    return terms
