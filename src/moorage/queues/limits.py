"""Whether work stays within every limit on its path."""

from collections import Counter
from collections.abc import Collection

from moorage.model.queues import in_devices
from moorage.placement.quotas import Build, Excess
from moorage.queues.demand import Wish
from moorage.queues.fleet import Fleet
from moorage.queues.tree import Path, Tree
from moorage.queues.usage import Tally


class Limits:
    def __init__(self, tree: Tree, fleet: Fleet, used: Tally) -> None:
        self._tree = tree
        self._fleet = fleet
        self._used = used

    def passed(self, added: Tally) -> tuple[str, str] | None:
        """The branch and model of the deepest limit that this would pass. One that it does not add to never counts."""
        for (branch, model), amount in reversed(added.items()):
            limit = self._tree.terms(branch, model).limit
            if amount > 0 and limit is not None and self._used[branch, model] + amount > limit:
                return branch, model
        return None

    def excess(self, added: Tally) -> Excess | None:
        passed = self.passed(added)
        return self._excess([passed], added[passed]) if passed else None

    def barred(self, wish: Wish) -> frozenset[Build] | Excess:
        """The builds of which no part of it may have any more, or why the others cannot be enough."""
        needs: Counter[tuple[Path, tuple[str, ...]]] = Counter()
        spent, usable = set[str](), set[str]()
        for account, request, count in wish.parts:
            path = self._tree.path_of(account)
            for option in filter(None, self._fleet.options(request)):
                allowed = {m: size for m, size in option.items() if size <= self.tightest(path, m)[0]}
                needs[path, tuple(option)] += count * min((allowed or option).values())
                if not allowed:
                    return self._excess_on(path, option, count * min(option.values()))
                spent |= option.keys()
                usable |= allowed.keys()
        for (path, models), need in needs.items():
            if need > sum(self.tightest(path, model)[0] for model in models if model in usable):
                return self._excess_on(path, models, need)
        return frozenset(build for model in spent - usable for build in self._fleet.builds(model))

    def tightest(self, path: Path, model: str) -> tuple[float, str]:
        """What is left under the tightest limit, and whose that is."""
        tightest = float("inf"), ""
        for branch in path:
            if (limit := self._tree.terms(branch, model).limit) is not None:
                tightest = min(tightest, (max(limit - self._used[branch, model], 0), branch))
        return tightest

    def _excess_on(self, path: Path, models: Collection[str], need: int) -> Excess:
        return self._excess([(self.tightest(path, model)[1], model) for model in models], need)

    def _excess(self, binding: Collection[tuple[str, str]], need: int) -> Excess:
        limits = (
            f"the queue {branch}, which allows {in_devices(self._tree.terms(branch, model).limit or 0)} of {model}"
            for branch, model in binding
        )
        used = in_devices(sum(self._used[pair] for pair in binding))
        return Excess(
            f"exceeding the limit of {', and of '.join(limits)}",
            f"{used} are in use, and it needs {in_devices(need)} or more",
            frozenset(build for _, model in binding for build in self._fleet.builds(model)),
        )
