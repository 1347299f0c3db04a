"""Which faults a run has, and how often. Most runs lack most kinds, so that no kind drowns the others."""

# The highest chance that one request, or one wait for watch events, meets each.
_WIRE_FAULTS = {
    "delayed request": 0.3,
    "delayed answer": 0.3,
    "lost request": 0.15,
    "lost answer": 0.15,
    "late request": 0.1,  # Its sender gives up at once, and it lands all the same.
    "409": 0.1,
    "429": 0.2,
    "500": 0.15,
    "500 after applying": 0.1,
}
_WATCH_FAULTS = {"delayed events": 0.3, "dropped watch": 0.15}
# The highest weight of each among the storm's actions.
_MISHAPS = {"expired history": 1.0, "partition": 0.8, "pause": 0.8, "crash": 0.8, "restart": 0.4}

KINDS = (*_WIRE_FAULTS, *_WATCH_FAULTS, *_MISHAPS)

# A leader stops writing 5 s before a rival may start. Nothing in Kubernetes fences a write that is later than that.
LONGEST_REQUEST_DELAY_SECONDS = 4.5


class Weather:
    def __init__(self, run):
        self._run = run
        rng = self._rng = run.random("weather")
        share = rng.choice([0.15, 0.4, 0.4, 0.8])

        def some_of(kinds):
            if (only := run.trait("faults", None)) is not None:
                return {kind: most for kind, most in kinds.items() if kind in only}
            return {kind: most * rng.choice([0.1, 0.4, 1]) for kind, most in kinds.items() if rng.random() < share}

        self.wire_faults, self.watch_faults, self.mishaps = map(some_of, (_WIRE_FAULTS, _WATCH_FAULTS, _MISHAPS))
        self.latency = rng.choice([0.001, 0.01, 0.1])

    def calm(self):
        self.wire_faults, self.watch_faults, self.mishaps = {}, {}, {}

    def draw(self, faults):
        """One of the faults, or an empty string."""
        roll = self._rng.random()
        for kind, chance in faults.items():
            if (roll := roll - chance) < 0:
                return kind
        return ""

    def seconds(self, most):
        """Mostly short."""
        return most * self._rng.random() ** 3
