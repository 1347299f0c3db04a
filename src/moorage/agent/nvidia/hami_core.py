"""What HAMi-core, the library that holds a container to its share of a GPU, needs in that container."""

import contextlib
from pathlib import Path

from moorage.agent.outfits import File, Folder, Mount, Outfit

_LIBRARY = "/usr/local/vgpu/libvgpu.so"
_CACHE = "/usr/local/vgpu/cache"
_LOCKS = "/tmp/vgpulock"  # The library has this path built in.


class HamiCore:
    def __init__(self, library: Path, locks: Path) -> None:
        self._library, self._locks = library, locks

    @property
    def present(self) -> bool:
        try:
            return self._library.is_file() and self._library.stat().st_size > 0
        except OSError:
            return False

    def fittings(self, *, oversubscribed: bool) -> Outfit:
        """All but the limits, which differ from one container to the next."""
        env = {"CUDA_OVERSUBSCRIBE": "true"} if oversubscribed else {}
        if not self.present:
            return Outfit(env=env)
        return Outfit(
            env=env | {"CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{_CACHE}/usage.cache"},
            mounts=(Mount(_LIBRARY, str(self._library)), Mount(_LOCKS, str(self._locks), writable=True)),
            folders=(Folder(_CACHE, writable=True),),
            files=(File("/etc/ld.so.preload", f"{_LIBRARY}\n"),),
        )

    def make_locks(self) -> None:
        """Every container on the node takes turns in this one directory, whichever user it runs as."""
        if self.present:
            self._locks.mkdir(parents=True, exist_ok=True)
            self._locks.chmod(0o777)

    def try_to_make_locks(self) -> None:
        with contextlib.suppress(OSError):  # A container that needs the directory is told why it is missing.
            self.make_locks()
