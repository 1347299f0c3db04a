"""The route for runtimes with the Container Device Interface: one spec for each ticket."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from moorage.agent.handoff.route import OTHER_ROUTE, Promise, attachments, checked, collision, device_nodes, is_ticket
from moorage.agent.handoff.store import Item, TicketStore, is_writable, items_for
from moorage.agent.outfits import Mount, Outfit, Refusal, Standing

KIND = "moorage.dev/ticket"

_PREFIX = "moorage-"


class CdiRoute:
    settle_seconds = 0.1  # The runtime reloads specs in the background. If it is later still, the kubelet retries.

    def __init__(self, spec_dir: Path, state_dir: Path) -> None:
        self._spec_dir = spec_dir
        self._store = TicketStore(state_dir)

    def promiser(self, standing: Standing) -> Callable[[str], Promise]:
        return lambda ticket: Promise(env=standing.blindfold, cdi_names=(f"{KIND}={ticket}",))

    def fill(self, ticket: str, promise: Promise, outfit: Outfit, beside: Sequence[Outfit] = ()) -> bool:
        if promise.cdi_names != (f"{KIND}={ticket}",):
            raise Refusal(OTHER_ROUTE)
        for name, value in outfit.env.items():
            if any(other.env.get(name, value) != value for other in beside):
                raise collision(f"the variable {name}")
        device_nodes(outfit, *beside)
        everything = attachments(outfit, *beside)
        items: dict[str, Item] = {}
        mounts = []
        for number, (path, attachment) in enumerate(sorted(attachments(outfit).items())):
            if isinstance(attachment, Mount):
                source = attachment.host_path
            else:
                source = str(self._store.path(ticket) / f"mounts/{number}")
                items |= items_for(f"mounts/{number}", attachment, everything)
            options = ["rw" if is_writable(attachment) else "ro", "bind"]
            mounts.append({"hostPath": source, "containerPath": path, "options": options})
        edits = {
            # A device with no edits would make the spec invalid.
            "env": [f"{name}={value}" for name, value in outfit.env.items()] or [f"MOORAGE_TICKET={ticket}"],
            "deviceNodes": [
                {"path": node.path, "hostPath": node.host_path, "permissions": "rw"}
                for node in device_nodes(outfit).values()
            ],
            "mounts": mounts,
            "hooks": [
                {"hookName": hook.stage, "path": hook.path, "args": hook.args, "env": hook.env} for hook in outfit.hooks
            ],
        }
        device = {"name": ticket, "containerEdits": {key: value for key, value in edits.items() if value}}
        stored = self._store.put(ticket, items)  # First: the spec is what lets the container start.
        spec = msgspec.json.encode({"cdiVersion": "0.5.0", "kind": KIND, "devices": [device]})
        return self._write(ticket, spec) or stored

    def is_filled(self, ticket: str) -> bool:
        return self._spec(ticket).exists()

    def tickets(self) -> set[str]:
        names = (path.stem.removeprefix(_PREFIX) for path in self._spec_dir.glob(f"{_PREFIX}*"))
        return set(filter(is_ticket, names)) | self._store.tickets()

    def remove(self, ticket: str) -> None:
        self._spec(ticket).unlink(missing_ok=True)
        self._spec(ticket).with_suffix(".tmp").unlink(missing_ok=True)
        self._store.remove(ticket)

    def _spec(self, ticket: str) -> Path:
        return self._spec_dir / f"{_PREFIX}{checked(ticket)}.json"

    def _write(self, ticket: str, spec: bytes) -> bool:
        path = self._spec(ticket)
        with contextlib.suppress(FileNotFoundError):
            if path.read_bytes() == spec:
                return False
        self._spec_dir.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".tmp")  # containerd misses a file that is moved in from another directory.
        draft.write_bytes(spec)
        draft.rename(path)
        return True
