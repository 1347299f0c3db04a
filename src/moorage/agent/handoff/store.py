"""One directory for each ticket, which appears whole or not at all."""

import contextlib
import functools
import os
import shutil
import stat
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

import msgspec
from msgspec import Struct

from moorage.agent.handoff.route import Attachment, checked, is_ticket
from moorage.agent.outfits import File, Folder, Mount, Refusal

# The kubelet keeps these paths for as long as a pod lives, so a new layout needs a new name beside this one.
LAYOUT = "v1"

_CONTENTS = "contents.json"
_UNFINISHED = ".tmp"


class Directory(Struct, frozen=True, tag=True):
    writable: bool = False


class Text(Struct, frozen=True, tag=True):
    text: str = ""


class Link(Struct, frozen=True, tag=True):
    target: str


class Node(Struct, frozen=True, tag=True):
    """A copy of a device node of the host."""

    host_path: str
    mode: int
    device: int
    uid: int
    gid: int


Item = Directory | Text | Link | Node
MakeNode = Callable[[Path, Node], None]


def make_node(path: Path, node: Node) -> None:
    if not (stat.S_ISCHR(node.mode) or stat.S_ISBLK(node.mode)):
        raise Refusal(f"{node.host_path} on the node is not a device")
    os.mknod(path, node.mode, node.device)
    os.chown(path, node.uid, node.gid)
    path.chmod(stat.S_IMODE(node.mode))


class TicketStore:
    def __init__(self, state_dir: Path, make_node: MakeNode = make_node) -> None:
        self._root = state_dir.absolute() / "tickets" / LAYOUT
        self._make_node = make_node

    def path(self, ticket: str) -> Path:
        return self._root / checked(ticket)

    def put(self, ticket: str, items: Mapping[str, Item]) -> bool:
        """Items go by relative path. Says whether anything changed.

        A container can leave anything in a writable folder, links too, so nothing is ever written into a directory
        that has been handed out: it is kept as it is, or replaced.
        """
        final = self.path(ticket)
        contents = msgspec.json.encode({"boot": _boot(), "items": items}, order="deterministic")
        with contextlib.suppress(FileNotFoundError):
            if (final / _CONTENTS).read_bytes() == contents:
                return False
        self.remove(ticket)
        self._root.mkdir(parents=True, exist_ok=True)
        self._root.chmod(0o700)  # It holds device nodes and folders that are open to all.
        draft = final.with_suffix(_UNFINISHED)
        draft.mkdir()
        for name, item in sorted(items.items()):
            self._make(draft, name, item)
        (draft / _CONTENTS).write_bytes(contents)
        draft.rename(final)
        return True

    def is_filled(self, ticket: str) -> bool:
        return (self.path(ticket) / _CONTENTS).exists()

    def tickets(self) -> set[str]:
        return set(filter(is_ticket, (path.name.removesuffix(_UNFINISHED) for path in self._root.glob("*"))))

    def remove(self, ticket: str) -> None:
        final = self.path(ticket)
        draft = final.with_suffix(_UNFINISHED)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(draft)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(final.rename(draft))

    def _make(self, root: Path, name: str, item: Item) -> None:
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts:
            raise Refusal(f"the path {name!r} leads out of its ticket's directory")
        for parent in reversed(relative.parents):
            if not (root / parent).exists():
                self._make(root, str(parent), Directory())
        path = root / relative
        match item:
            case Directory():
                path.mkdir()
                path.chmod(0o777 if item.writable else 0o755)
            case Text():
                path.write_text(item.text, encoding="utf-8")
                path.chmod(0o644)
            case Link():
                path.symlink_to(item.target)
            case Node():
                self._make_node(path, item)


def items_for(name: str, attachment: Attachment, everything: Mapping[str, Attachment]) -> dict[str, Item]:
    """What to store under `name` for one of a container's attachments."""
    if isinstance(attachment, Mount):
        return {name: Link(attachment.host_path)}
    if isinstance(attachment, File):
        return {name: Text(attachment.text)}
    items: dict[str, Item] = {name: Directory(attachment.writable)}
    # The runtime cannot make a mount point inside a read-only mount.
    for path, inner in everything.items():
        if path != attachment.path and PurePosixPath(path).is_relative_to(attachment.path):
            point = PurePosixPath(path).relative_to(attachment.path)
            items[f"{name}/{point}"] = Directory() if is_directory(inner) else Text()
    return items | {f"{name}/{file}": Text(text) for file, text in attachment.files.items()}


def is_directory(attachment: Attachment) -> bool:
    return Path(attachment.host_path).is_dir() if isinstance(attachment, Mount) else isinstance(attachment, Folder)


def is_writable(attachment: Attachment) -> bool:
    return not isinstance(attachment, File) and attachment.writable


@functools.cache
def _boot() -> str:
    """Nothing here is synced to disk, so what an earlier boot wrote is made again."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
