"""Moorage's components as their workloads describe them: flags, files and service accounts."""

from enum import StrEnum
from pathlib import PurePosixPath

from msgspec import Struct

from moorage.dialects.leases import ASSEMBLER_LEASE, LEASE_NAMESPACE, SCHEDULER_LEASE
from moorage.doctor.objects import COMPONENT_LABEL, Container, Workload
from moorage.kube.resources import Ref


class Role(StrEnum):
    SCHEDULER = "scheduler"
    ASSEMBLER = "assembler"
    AGENT = "agent"

    def lease(self, namespace: str = LEASE_NAMESPACE) -> Ref:
        """The one that its replicas contend for by default."""
        return Ref(namespace, SCHEDULER_LEASE if self is Role.SCHEDULER else ASSEMBLER_LEASE, "")


class Component(Struct, frozen=True):
    role: Role
    workload: Workload
    container: Container  # The one that runs the role's command.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.workload.metadata.name}"

    @property
    def namespace(self) -> str:
        return self.workload.metadata.namespace

    @property
    def account(self) -> str:
        return f"system:serviceaccount:{self.namespace}:{self.workload.spec.template.spec.service_account_name}"

    @property
    def lease(self) -> Ref | None:
        """The one that it contends for, if any."""
        return None if self.role is Role.AGENT or self.has("--no-leader-elect") else self.named_lease

    @property
    def named_lease(self) -> Ref:
        usual = self.role.lease()
        return Ref(self.value("--lease-namespace") or usual.namespace, self.value("--lease-name") or usual.name, "")

    def has(self, flag: str) -> bool:
        return any(word.partition("=")[0] == flag for word in _words(self.container))

    def value(self, flag: str) -> str:
        """The last that the flag is given, or nothing."""
        words = _words(self.container)
        values = [
            word.partition("=")[2] if "=" in word else following
            for word, following in zip(words, (*words[1:], ""), strict=True)
            if word.partition("=")[0] == flag
        ]
        return values[-1] if values else ""

    def source_of(self, flag: str) -> tuple[str, str] | None:
        """The ConfigMap and the key that the flag's file comes from, if it is one of a mounted ConfigMap."""
        path = PurePosixPath(self.value(flag))
        mounted = {
            mount.name for mount in self.container.volume_mounts if PurePosixPath(mount.mount_path) == path.parent
        }
        for volume in self.workload.spec.template.spec.volumes:
            if volume.name in mounted and volume.config_map:
                return volume.config_map.name, path.name
        return None


def components_of(workloads: list[Workload]) -> list[Component]:
    return [
        Component(role, workload, container)
        for workload in workloads
        for role in Role
        if workload.metadata.labels.get(COMPONENT_LABEL) == role
        for container in workload.spec.template.spec.containers
        if role in _words(container)
    ]


def _words(container: Container) -> tuple[str, ...]:
    return (*container.command, *container.args)
