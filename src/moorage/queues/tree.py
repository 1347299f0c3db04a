"""The tree of queues, its faults, and which queue a pod is in.

Work is charged to every branch on its path. A queue with children keeps its own work in a branch beside them, and
work in no queue has one at the top, so that all work is in a leaf and no rule needs a special case for either.
"""

from collections.abc import Iterable, Mapping

from moorage.model.queues import ANY, NO_QUEUE, Allotment, Fault, Queue
from moorage.model.quotas import Account

ROOT = "/"  # No queue's name has a slash.
Path = tuple[str, ...]  # Branches, from the top to a leaf.
_NO_TERMS = Allotment(weight=1)


class Tree:
    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self.queues = dict(sorted(queues.items()))
        # These admit nothing. What runs in them stands at the top, with no guarantee.
        self.closed = {name: fault for name in self.queues if (fault := self._fault_of(name))}
        self.children: dict[str, list[str]] = {ROOT: [NO_QUEUE]}
        for name, queue in self.queues.items():
            parent = ROOT if name in self.closed else queue.parent or ROOT
            self.children.setdefault(parent, [own_branch(parent)]).append(name)
        self.paths: dict[str, Path] = {NO_QUEUE: (NO_QUEUE,)}
        self.limited: set[str] = set()  # Those with a limit anywhere on their path.
        self._namespaces: dict[str, frozenset[str] | None] = {}
        self._defaults: dict[str, str] = {}
        for name in self.queues:
            line = [name] if name in self.closed else self._lineage(name)[::-1]
            self.paths[name] = (*line, own_branch(name)) if name in self.children else tuple(line)
            self._namespaces[name] = _narrowest(self.queues[branch].namespaces for branch in line)
            if any(terms.limit is not None for branch in line for terms in self.queues[branch].allotments.values()):
                self.limited.add(name)
        for name in sorted(self.queues, key=lambda name: name in self.closed):
            for namespace in (self._namespaces[name] or ()) if self.queues[name].default else ():
                self._defaults.setdefault(namespace, name)

    def terms(self, branch: str, model: str) -> Allotment:
        queue = self.queues.get(branch)
        return queue.allotment(model) if queue and branch not in self.closed else _NO_TERMS

    def weight(self, branch: str, model: str) -> int:
        weight = self.terms(branch, model).weight
        return self.queues[branch].weight if weight is None else weight

    def minimum_run_seconds(self, path: Path) -> float:
        queues = (self.queues[branch] for branch in reversed(path) if branch in self.queues)
        return next((queue.minimum_run_seconds for queue in queues if queue.minimum_run_seconds is not None), 0)

    def queue_of(self, account: Account | None) -> str:
        """Where its use counts. A name that it may not use is passed over, so nobody can spend another's guarantee."""
        if account is None:
            return NO_QUEUE
        for name in (account.queue, *account.foreign_queues):
            if self._is_open_to(name, account.namespace):
                return name
        return self._defaults.get(account.namespace) or self._defaults.get(ANY, NO_QUEUE)

    def path_of(self, account: Account | None) -> Path:
        return self.paths[self.queue_of(account)]

    def refusal(self, account: Account) -> str:
        """Why nothing of this account may start, if so."""
        name = account.queue or next((name for name in account.foreign_queues if name in self.queues), "")
        if name and name not in self.queues:
            return f"the queue {name} does not exist. Create it, or name another with the label moorage.dev/queue"
        name = name or self.queue_of(account)
        if fault := self.closed.get(name):
            return f"the queue {name} admits nothing: {fault.message.rstrip('.')}"
        if name and not self._is_open_to(name, account.namespace):
            return f"the queue {name} is not open to the namespace {account.namespace}. Add it to spec.namespaces"
        return ""

    def warnings(self, name: str) -> list[Fault]:
        """What an open queue says about namespaces that does not take effect."""
        queue, faults = self.queues[name], []
        if barred := [n for n in sorted(queue.namespaces or ()) if n != ANY and not self._is_open_to(name, n)]:
            text = f"Its parent is not open to {', '.join(barred)}, so neither is it."
            faults.append(Fault("NamespaceNotInParent", text))
        for namespace in sorted(self._namespaces[name] or ()) if queue.default else ():
            if (other := self._defaults[namespace]) != name:
                faults.append(Fault("DefaultTaken", f"The queue {other} is the default for {namespace} already."))
        return faults

    def _is_open_to(self, name: str, namespace: str) -> bool:
        namespaces = self._namespaces.get(name)
        return namespaces is not None and (namespace in namespaces or ANY in namespaces)

    def _lineage(self, name: str) -> list[str]:
        """The queue and its ancestors, as far as they exist and do not repeat."""
        line: dict[str, None] = {}
        while name in self.queues and name not in line:
            line[name] = None
            name = self.queues[name].parent
        return list(line)

    def _fault_of(self, name: str) -> Fault | None:
        line = self._lineage(name)
        beyond = self.queues[line[-1]].parent
        if problem := self.queues[name].problem:
            return Fault("InvalidSpec", problem)
        if beyond == name:
            return Fault("Cycle", f"Its parents form a cycle: {' > '.join([*line, name])}. Change one spec.parent.")
        if beyond and len(line) == 1:
            return Fault("UnknownParent", f"Its parent {beyond} does not exist. Create it, or change spec.parent.")
        if culprit := next((other for other in line if self.queues[other].problem), line[-1] if beyond else ""):
            return Fault("AncestorClosed", f"Its ancestor {culprit} has a fault. Mend that queue.")
        return None


def own_branch(parent: str) -> str:
    return NO_QUEUE if parent == ROOT else f"{parent}/"


def _narrowest(lists: Iterable[frozenset[str] | None]) -> frozenset[str] | None:
    allowed = None
    for namespaces in lists:
        if namespaces is not None and (allowed is None or ANY in allowed):
            allowed = namespaces
        elif namespaces is not None and allowed is not None and ANY not in namespaces:
            allowed &= namespaces
    return allowed
