"""How much the brake allows."""

from dataclasses import dataclass

from moorage.model.errors import InvalidInput


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    window_seconds: int = 3600
    evict_fraction: float = 0.05  # Of the cluster's devices, emptied in a window.
    evict_floor: int = 8
    evict_stop_fraction: float = 0.33  # So many do not fail together: the policy or the driver is at fault.
    reset_fraction: float = 0.1  # Resets in a window, per node with devices.
    reset_floor: int = 4
    resets_at_once: int = 2

    def __post_init__(self) -> None:
        if self.window_seconds < 1:
            raise InvalidInput(f"--brake-window is {self.window_seconds}. Write a number of seconds, 1 or more.")
        for name in ("evict_fraction", "evict_stop_fraction", "reset_fraction"):
            if not 0 <= (fraction := getattr(self, name)) <= 1:
                raise InvalidInput(f"--{name.replace('_', '-')} is {fraction}. Write a number from 0 to 1.")
        for name in ("evict_floor", "reset_floor", "resets_at_once"):
            if (count := getattr(self, name)) < 0:
                raise InvalidInput(f"--{name.replace('_', '-')} is {count}. Write 0 or more.")

    def most_emptied(self, devices: int) -> int:
        return max(self.evict_floor, int(self.evict_fraction * devices))

    def most_marked(self, devices: int) -> int:
        return max(self.evict_floor, int(self.evict_stop_fraction * devices))

    def most_resets(self, nodes: int) -> int:
        return max(self.reset_floor, int(self.reset_fraction * nodes))
