"""Keeps parked lines that wait for other pods from taking all the turns.

Any bind may be news to such a line, so asking each after every bind would cost their number squared. Where there
are many, they are asked again only after as many useful decisions, or when nothing else is ready.
"""

from moorage.scheduler.deciding.lines import Line, Lines

_ALWAYS_ASKED = 16


class Deferral:
    def __init__(self, lines: Lines) -> None:
        self.nodes: set[str] = set()  # They gained something, of which some lines have not heard.
        self._lines = lines
        self._decisions_owed = 0

    def note_progress(self) -> None:
        """A pod was placed, or a line had its first try."""
        self._decisions_owed -= 1

    def take_due(self) -> set[str]:
        if self._rival():
            return set()
        nodes, self.nodes = self.nodes, set()
        return nodes

    def lines_to_ask(self, gained: set[str]) -> list[Line]:
        parked = list(self._lines.parked.values())
        if (rival := self._rival()) is None:
            self._decisions_owed = sum(line.request.minds_others for line in parked) - _ALWAYS_ASKED
            return parked
        self.nodes |= gained
        priority = rival.first().priority
        return [line for line in parked if not line.request.minds_others or line.first().priority > priority]

    def _rival(self) -> Line | None:
        """The ready line that goes before them, if one does."""
        return self._lines.next_line() if self._decisions_owed > 0 else None
