"""A run's history as text."""

from msgspec.json import encode

_NOISE = ("resourceVersion", "creationTimestamp", "lastTransitionTime", "namespace", "name")


def lines(history, logs):
    """With the services' logs in their places. Renewals of leases are left out."""
    entries = [(place, 0, time, text) for place, time, text in logs]
    entries += [(place, 1, time, entry) for place, (time, entry) in enumerate(history)]
    for _, _, time, entry in sorted(entries, key=lambda each: each[:2]):
        if text := entry if isinstance(entry, str) else _describe(entry):
            yield f"{time:9.3f}  {text}"


def _describe(change):
    old, new = change.old, change.new
    if change.plural == "leases" and old and new and _holder(old) == _holder(new):
        return ""
    verb = "creates" if not old else "changes" if new else "removes"
    difference = encode(_difference(old or {}, new)).decode() if new else ""
    metadata = (new or old)["metadata"]
    path = "/".join(filter(None, (change.plural, metadata.get("namespace"), metadata["name"])))
    return f"{change.writer or 'the world'} {verb} {path} {difference}"


def _holder(lease):
    return lease["spec"].get("holderIdentity")


def _difference(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    changed = (key for key in old | new if key not in _NOISE and old.get(key) != new.get(key))
    differences = {key: _difference(old.get(key, {}), new.get(key)) for key in changed}
    return {key: difference for key, difference in differences.items() if difference != {}}
