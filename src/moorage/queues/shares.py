"""What each branch deserves of one model."""

from collections.abc import Mapping

from moorage.queues.tree import ROOT, Tree, own_branch


def guarantees(tree: Tree, model: str, capacity: int) -> dict[str, int]:
    """Siblings' guarantees are scaled to fit their parent's. What they leave of it belongs to the parent's own work."""
    granted, parents = {ROOT: capacity}, [ROOT]
    for parent in parents:
        asked = {child: tree.terms(child, model).guarantee for child in tree.children[parent]}
        total, available = sum(asked.values()), granted[parent]
        granted |= asked if total <= available else {child: n * available // total for child, n in asked.items()}
        if parent != ROOT:
            granted[own_branch(parent)] = max(available - total, 0)
        parents += [child for child in asked if child in tree.children]
    return granted


def fair_shares(tree: Tree, model: str, guaranteed: Mapping[str, int], demand: Mapping[str, int]) -> dict[str, int]:
    """Each gets its guarantee, as far as it wants it, and the rest is lent by weight. `demand` is read for leaves."""
    parents = [ROOT]
    for parent in parents:
        parents += [child for child in tree.children[parent] if child in tree.children]
    wanted: dict[str, int] = {}
    for parent in reversed(parents):
        for child in tree.children[parent]:
            below = tree.children.get(child)
            amount = sum(wanted[branch] for branch in below) if below else demand.get(child, 0)
            limit = tree.terms(child, model).limit
            wanted[child] = amount if limit is None else min(amount, limit)
    shares = {ROOT: guaranteed[ROOT]}
    for parent in parents:
        floors = {child: min(guaranteed[child], wanted[child]) for child in tree.children[parent]}
        unmet = {child: wanted[child] - floor for child, floor in floors.items()}
        weights = {child: tree.weight(child, model) for child in floors}
        idle = shares[parent] - sum(floors.values())
        lent = _lend(idle, unmet, {child: weight for child, weight in weights.items() if weight})
        lent |= _lend(idle - sum(lent.values()), unmet, {child: 1 for child in weights if child not in lent})
        shares |= {child: floor + lent[child] for child, floor in floors.items()}
    return shares


def _lend(idle: int, unmet: Mapping[str, int], weights: Mapping[str, int]) -> dict[str, int]:
    """Those that want least for their weight come first, so what they leave goes to the others."""
    lent, total = {}, sum(weights.values())
    for child in sorted(weights, key=lambda child: unmet[child] / weights[child]):
        lent[child] = min(unmet[child], idle * weights[child] // total)
        idle -= lent[child]
        total -= weights[child]
    return lent
