"""A measure of work, so that a caller can stop before it holds up others. It counts looks at devices, not time."""

SLICE = 2500  # About 5 ms.
PER_NODE = 5


class Effort:
    __slots__ = ("refused", "spent")

    def __init__(self) -> None:
        self.spent = 0
        self.refused: list[int] = []  # The rows that `Engine.choose` tried in vain.

    @property
    def exhausted(self) -> bool:
        return self.spent >= SLICE
