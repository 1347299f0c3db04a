"""Which requests some node could hold if it were empty. The others are no demand that room should be kept for."""

from collections.abc import Iterable

import numpy as np

from moorage.model.nodes import Node
from moorage.model.requests import Request
from moorage.placement.fit import might_serve
from moorage.placement.ledger import Ledger


class Reach:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # A node that could hold the request, or else the ledger's `node_changes` when none could.
        self._proofs: dict[Request, Node | int] = {}

    def within(self, requests: Iterable[Request]) -> set[Request]:
        self._proofs = {request: self._proof(request) for request in requests}
        return {request for request, proof in self._proofs.items() if isinstance(proof, Node)}

    def _proof(self, request: Request) -> Node | int:
        ledger, known = self._ledger, self._proofs.get(request)
        if isinstance(known, Node):
            if (book := ledger.nodes.get(known.name)) and book.node is known:
                return known
        elif known == ledger.node_changes:
            return ledger.node_changes
        return self._find_host(request) or ledger.node_changes

    def _find_host(self, request: Request) -> Node | None:
        ledger, table = self._ledger, self._ledger.table
        large_enough = (table.build_ids > 0) & (ledger.labels.verdicts(request.rules, len(table.build_ids)) == 0)
        for name, amount in request.resources:
            if (column := table.column(name)) is None:
                return None
            large_enough &= table.allocatable[:, column] >= amount
        rows = np.flatnonzero(large_enough)
        while len(rows):
            build = table.build_ids[rows[0]]
            if might_serve(table.idle_builds[int(build)], request.asks):
                return ledger.rows[int(rows[0])].node
            rows = rows[table.build_ids[rows] != build]
        return None
