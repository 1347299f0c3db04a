"""What a container is given, whichever route takes it there."""

from collections.abc import Mapping

from msgspec import Struct

from moorage.model.errors import MoorageError


class Refusal(MoorageError):
    """The container must not start. The kubelet shows the text to the pod's owner."""


class DeviceNode(Struct, frozen=True):
    path: str  # In the container, under /dev.
    host_path: str


class Mount(Struct, frozen=True):
    path: str  # In the container.
    host_path: str
    writable: bool = False


class Folder(Struct, frozen=True):
    """A directory that is made for one container, and removed with its ticket."""

    path: str
    files: Mapping[str, str] = {}  # Text by name.
    writable: bool = False  # By any user.


class File(Struct, frozen=True):
    """Like a folder, but a single read-only file."""

    path: str
    text: str


class Hook(Struct, frozen=True):
    stage: str  # CDI's hookName.
    path: str
    args: tuple[str, ...] = ()
    env: tuple[str, ...] = ()


class Outfit(Struct, frozen=True, kw_only=True):
    env: Mapping[str, str] = {}
    nodes: tuple[DeviceNode, ...] = ()
    mounts: tuple[Mount, ...] = ()
    folders: tuple[Folder, ...] = ()
    files: tuple[File, ...] = ()
    hooks: tuple[Hook, ...] = ()


class Standing(Struct, frozen=True, kw_only=True):
    """What can be said about a container of one resource before it is known which container it is."""

    blindfold: Mapping[str, str]  # Variables that hide every device from the vendor's runtime, whatever the image sets.
    # A ticket directory must name all of its mounts in advance, and can set no variable and run no hook later. So this
    # has the variables that are the same for all, and every mount, folder and file that any outfit may have. One that
    # a container's outfit lacks is left empty. Only the `path` and `writable` of each count, and for a mount whether
    # `host_path` is a directory.
    outline: Outfit = Outfit()
