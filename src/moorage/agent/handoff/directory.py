"""The route for runtimes without CDI: Allocate names paths that do not exist yet, and they are made just in time."""

from collections.abc import Callable, Sequence
from pathlib import Path

from moorage.agent.handoff.route import OTHER_ROUTE, Attachment, Promise, attachments, device_nodes
from moorage.agent.handoff.store import (
    Directory,
    Item,
    MakeNode,
    Node,
    TicketStore,
    is_directory,
    is_writable,
    items_for,
    make_node,
)
from moorage.agent.outfits import DeviceNode, File, Folder, Mount, Outfit, Refusal, Standing


class DirectoryRoute:
    settle_seconds = 0.0

    def __init__(self, state_dir: Path, make_node: MakeNode = make_node) -> None:
        self._store = TicketStore(state_dir, make_node)

    def promiser(self, standing: Standing) -> Callable[[str], Promise]:
        outline = standing.outline
        env = {**outline.env, **standing.blindfold}
        outlined: tuple[Attachment, ...] = (*outline.mounts, *outline.folders, *outline.files)
        # The name says what to put there when the outfit has nothing, even after the outline has changed.
        places = [
            (path, f"mounts/{number}.{'dir' if is_directory(each) else 'file'}", is_writable(each))
            for number, (path, each) in enumerate(sorted({each.path: each for each in outlined}.items()))
        ]

        def promise(ticket: str) -> Promise:
            home = self._store.path(ticket)
            mounts = tuple(Mount(path, str(home / name), writable) for path, name, writable in places)
            # The kubelet keeps one entry for each container path, compared as text, and a container may have several
            # tickets. So each spells /dev in its own way, which the runtime tidies up.
            return Promise(env=env, mounts=mounts, devices=(DeviceNode(f"/dev/{ticket}/..", str(home / "dev")),))

        return promise

    def fill(self, ticket: str, promise: Promise, outfit: Outfit, beside: Sequence[Outfit] = ()) -> bool:
        home = self._store.path(ticket)
        if [device.host_path for device in promise.devices] != [str(home / "dev")] or any(
            Path(mount.host_path).parent != home / "mounts" for mount in promise.mounts
        ):
            raise Refusal(OTHER_ROUTE)
        if outfit.hooks:
            raise Refusal(f"its devices need the hook {outfit.hooks[0].path}, and this node's runtime is without CDI")
        promised = {mount.path: mount for mount in promise.mounts}
        if lacking := sorted(attachments(outfit).keys() - promised.keys()):
            raise Refusal(
                f"it needs {', '.join(lacking)}, which the node did not offer when the pod was admitted. "
                "Delete the pod and create it again"
            )
        device_nodes(outfit, *beside)
        # Where two tickets promised one path the kubelet mounts either, so both hold what the container needs there.
        needed = attachments(outfit, *beside)
        everything = {path: _empty(mount) for path, mount in promised.items()} | needed
        items: dict[str, Item] = {"dev": Directory()}
        for path, mount in promised.items():
            if path in needed and is_writable(needed[path]) != mount.writable:
                raise Refusal(
                    f"{path} was set up as {'writable' if mount.writable else 'read-only'} when the pod was admitted, "
                    "and must not be. Delete the pod and create it again"
                )
            items |= items_for(f"mounts/{Path(mount.host_path).name}", everything[path], everything)
        for node in outfit.nodes:
            if not node.path.startswith("/dev/"):
                raise Refusal(f"its device {node.path} is outside /dev, and this node's runtime is without CDI")
            items[node.path.removeprefix("/")] = _copy_of(node.host_path)
        return self._store.put(ticket, items)

    def is_filled(self, ticket: str) -> bool:
        return self._store.is_filled(ticket)

    def tickets(self) -> set[str]:
        return self._store.tickets()

    def remove(self, ticket: str) -> None:
        self._store.remove(ticket)


def _empty(mount: Mount) -> Attachment:
    return Folder(mount.path) if mount.host_path.endswith(".dir") else File(mount.path, "")


def _copy_of(host_path: str) -> Node:
    try:
        found = Path(host_path).stat()
    except OSError as error:
        raise Refusal(f"its device {host_path} cannot be found on the node: {error.strerror}") from error
    return Node(host_path, found.st_mode, found.st_rdev, found.st_uid, found.st_gid)
