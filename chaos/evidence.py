"""What the logs show."""

import json
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from chaos.stage import LIST_LOG, UNCACHED, Service

_EXPIRY = re.compile(r"lost the watch of (\S+): the API server answered 410")
_RELIST_WITHIN = timedelta(seconds=6)  # An informer's longest pause, and a little.
_NOT_MOORAGE = ("chaos", "kube-apiserver")


def tracebacks(logs: Path) -> list[str]:
    return [
        f"{path.name} has {count} tracebacks"
        for path in sorted([*logs.glob("chaos.log"), *_service_logs(logs)])
        if (count := path.read_text(errors="replace").count("Traceback (most recent call last)"))
    ]


def expiries(logs: Path) -> list[tuple[str, datetime]]:
    """Each watch of a service that ended because its history was gone: the resource, and when."""
    return [
        (found[1], datetime.fromisoformat(record["time"]))
        for path in _service_logs(logs)
        for record in _records(path)
        if (found := _EXPIRY.match(record["message"]))
    ]


def relists_after_compaction(logs: Path) -> int:
    """The expiries that only a compaction can cause, and after which the API server logged a list."""
    lists = [
        (record["objectRef"]["resource"], datetime.fromisoformat(record["requestReceivedTimestamp"]))
        for record in _records(logs / LIST_LOG)
        if not record["userAgent"].startswith(_NOT_MOORAGE) and "Selector" not in record["requestURI"]
    ]
    return sum(
        any(listed == resource and expired <= at <= expired + _RELIST_WITHIN for listed, at in lists)
        for resource, expired in expiries(logs)
        if resource in UNCACHED
    )


def _service_logs(logs: Path) -> list[Path]:
    return [path for service in Service for path in logs.glob(f"{service}-*.log")]


def _records(path: Path) -> Iterator[dict[str, Any]]:
    for line in path.read_text(errors="replace").splitlines():
        try:
            record = json.loads(line)
        except ValueError:
            continue  # A kill cut it short, or it is a crash's own text.
        if isinstance(record, dict):
            yield record
