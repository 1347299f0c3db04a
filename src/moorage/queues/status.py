"""What each queue has to say for itself."""

from collections.abc import Iterator

from moorage.model.queues import ANY, NO_QUEUE, Fault, QueueStatus, Standing, in_devices
from moorage.queues.balance import Balance
from moorage.queues.books import Books


def status_of(name: str, books: Books, balance: Balance) -> QueueStatus:
    """`name` may be NO_QUEUE."""
    tree, standings = books.tree, []
    for model, lines in balance.guaranteed.items():
        standing = Standing(
            model=model,
            guarantee=lines[name],
            limit=tree.terms(name, model).limit,
            used=books.usage.used[name, model],
            share=balance.shares[model][name],
            waiting=balance.waiting[name, model],
        )
        if standing != Standing(model=model):
            standings.append(standing)
    closed = tree.closed.get(name)
    warnings = () if closed or name == NO_QUEUE else (*_shortfalls(name, books), *tree.warnings(name))
    return QueueStatus(closed=closed, warnings=warnings, standings=tuple(standings))


def _shortfalls(name: str, books: Books) -> Iterator[Fault]:
    queue, models = books.tree.queues[name], books.fleet.models
    if unknown := sorted(queue.allotments.keys() - models - {ANY}):
        known = f"The cluster has {', '.join(sorted(models))}." if models else "The cluster has no devices."
        yield Fault("UnknownModel", f"No node has the model {', '.join(unknown)}. {known}")
    for model, lines in books.guaranteed().items():
        if model in models and lines[name] < (asked := queue.allotment(model).guarantee):
            whole = lines[queue.parent] if queue.parent else books.fleet.capacity[model]
            source = f"its parent {queue.parent} is guaranteed" if queue.parent else "the cluster has"
            yield Fault(
                "GuaranteeScaled",
                f"Its guarantee of {in_devices(asked)} of {model} counts as {in_devices(lines[name])}, because "
                f"{source} {in_devices(whole)}, which is less than it and its siblings are promised.",
            )
