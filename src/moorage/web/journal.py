"""Tables of rows that can say what changed since any version, so the server keeps nothing for each browser."""

from collections.abc import Mapping

from msgspec import Struct

DELETIONS_KEPT = 20_000


class Changes(Struct):
    version: int
    whole: bool  # Forget all earlier rows.
    tables: dict[str, dict[str, object]]  # A row that is None has gone.


class Journal:
    def __init__(self) -> None:
        self.version = 0
        self._rows: dict[str, dict[str, object]] = {}
        self._written: dict[tuple[str, str], int] = {}  # The version of each row's last change, oldest first.
        self._oldest = 1  # Deletions before this version are forgotten.

    def put(self, table: str, key: str, row: object) -> None:
        """None deletes."""
        rows = self._rows.setdefault(table, {})
        if rows.get(key) == row:
            return
        self.version += 1
        self._written.pop((table, key), None)
        self._written[table, key] = self.version
        if row is not None:
            rows[key] = row
            return
        del rows[key]
        if len(self._written) - sum(map(len, self._rows.values())) > DELETIONS_KEPT:
            self._written = {at: version for at, version in self._written.items() if at[1] in self._rows[at[0]]}
            self._oldest = self.version

    def replace(self, table: str, rows: Mapping[str, object]) -> None:
        for key in self._rows.get(table, {}).keys() - rows.keys():
            self.put(table, key, None)
        for key, row in rows.items():
            self.put(table, key, row)

    def since(self, version: int) -> Changes:
        if not self._oldest <= version <= self.version:
            return Changes(self.version, whole=True, tables={name: dict(rows) for name, rows in self._rows.items()})
        tables: dict[str, dict[str, object]] = {}
        for (table, key), written in reversed(self._written.items()):
            if written <= version:
                break
            tables.setdefault(table, {})[key] = self._rows[table].get(key)
        return Changes(self.version, whole=False, tables=tables)
