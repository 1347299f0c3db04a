"""The launcher as one file, for images that do not have Moorage."""

from __future__ import annotations

import io
import zipfile
from importlib.resources import files

_REGULAR_FILE = 0o100644


def archive() -> bytes:
    """A zipapp. The same sources give the same bytes. It is not compressed, so zlib's version cannot matter."""
    sources = {one.name: one.read_bytes() for one in files("moorage.launch").iterdir() if one.name.endswith(".py")}
    entries = {f"moorage/launch/{name}": source for name, source in sources.items()}
    entries.update({"__main__.py": sources["__main__.py"], "moorage/__init__.py": b""})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as bundle:
        for name, source in sorted(entries.items()):
            entry = zipfile.ZipInfo(name)  # Dated 1980.
            entry.external_attr = _REGULAR_FILE << 16
            bundle.writestr(entry, source)
    return buffer.getvalue()
