"""Puts a copy of the sandbox's kubeconfig where the user asks, and never harms a file of theirs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from moorage.model.errors import InvalidInput
from moorage.sandbox.credentials import write_private


def check_destination(path: Path) -> None:
    """Fail before a sandbox is started for nothing. Only `exported_kubeconfig` has the last word."""
    with exported_kubeconfig(b"", path):
        pass


@contextmanager
def exported_kubeconfig(content: bytes, path: Path) -> Iterator[None]:
    """Create `path`. Afterwards remove it, unless it was edited: it may hold another cluster's credentials by then."""
    try:
        write_private(path, content)
    except FileExistsError:
        raise InvalidInput(f"{path} exists, and the sandbox never replaces a file. Name a new one.") from None
    except OSError as error:
        raise InvalidInput(f"cannot write the kubeconfig to {path}: {error.strerror}.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            if path.read_bytes() == content:
                path.unlink()
