"""What every preset has, and what it is told."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import ClassVar

from msgspec import Struct

from moorage.assembly.endpoints import Endpoint
from moorage.model.errors import InvalidInput
from moorage.model.instances import InstanceSpec

Variables = dict[str, str | int]
_PORT = re.compile(r"[0-9]{1,5}")
_PATH = re.compile(r"(/[!-~]{0,200})?")


class Place(Struct, frozen=True, kw_only=True):
    """Where one process stands in its instance."""

    endpoint: Endpoint
    node_rank: int
    address: str
    master: str  # The address of node rank 0.
    replica_master: str  # The address of its replica's first pod.
    run: str


class Preset(ABC):
    """One engine's way to run one spec. Only the two checks may be called on a spec that has not passed them."""

    # The keys of spec.engineOptions, with their defaults. The first choice is the default.
    PORTS: ClassVar[Mapping[str, int]] = {"masterPort": 29500}
    CHOICES: ClassVar[Mapping[str, tuple[str, ...]]] = {"rankTable": ("auto", "none")}
    PROBE_PATH: ClassVar[str] = ""

    def __init__(self, spec: InstanceSpec) -> None:
        self.spec = spec

    def check_options(self) -> None:
        for key, value in sorted(self.spec.engine_options.items()):
            if key in self.PORTS:
                valid, wanted = bool(_PORT.fullmatch(value)), "a port number"
            elif key in self.CHOICES:
                valid, wanted = value in self.CHOICES[key], " or ".join(self.CHOICES[key])
            elif key == "probePath":
                valid, wanted = bool(_PATH.fullmatch(value)), "a path such as /health"
            else:
                known = ", ".join(sorted([*self.PORTS, *self.CHOICES, "probePath"]))
                raise InvalidInput(f"spec.engineOptions has {key!r}, but those of {self.spec.engine} are {known}.")
            if not valid:
                raise InvalidInput(f"spec.engineOptions.{key} is {value!r}. Use {wanted}.")

    def check_layout(self) -> None:
        """Raise InvalidInput if the engine cannot run this role with these sizes."""
        return

    def port(self, option: str) -> int:
        return int(self.spec.engine_options.get(option, self.PORTS[option]))

    def choice(self, option: str) -> str:
        return self.spec.engine_options.get(option, self.CHOICES[option][0])

    def probe_path(self) -> str:
        return self.spec.engine_options.get("probePath", self.PROBE_PATH)

    def ports(self) -> dict[str, range]:
        """What a pod may listen on besides its endpoints' ports, by the option that moves it."""
        return self._span("masterPort", 1)

    def bootstrap_port(self) -> int:
        return 0

    def sharding(self) -> Hashable:
        """Whatever, besides the sizes, decides which weights a device holds."""
        return None

    def arguments(self, place: Place) -> list[str]:
        return []

    @abstractmethod
    def environment(self, place: Place) -> Variables: ...

    def _span(self, option: str, count: int) -> dict[str, range]:
        return {option: range(self.port(option), self.port(option) + count)}


def flags(**values: str | int | bool) -> list[str]:
    """`tp_size=2` is `--tp-size 2`. True is the flag alone, and False leaves it out."""
    words = []
    for name, value in values.items():
        if value is not False:
            words.append("--" + name.replace("_", "-"))
        if not isinstance(value, bool):
            words.append(str(value))
    return words


def host_and_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def any_address(like: str) -> str:
    """What a server binds so that loopback, and so a port forward or a sidecar, reaches it too."""
    return "::" if ":" in like else "0.0.0.0"
