"""How NVIDIA GPUs are listed, labelled and handed to containers."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage.agent.nvidia import wiring
from moorage.agent.nvidia.hami_core import HamiCore
from moorage.agent.nvidia.settings import NvidiaSettings
from moorage.agent.nvidia.toolkit import Toolkit, without_hooks
from moorage.agent.outfits import DeviceNode, Outfit, Refusal, Standing
from moorage.agent.platform import Held, Host, Listing, Sharing, Tenant
from moorage.dialects.catalog import NVIDIA_ROW
from moorage.dialects.hami import keys as hami
from moorage.dialects.limits import limit_variables
from moorage.dialects.native import DeviceRecord
from moorage.drivers.protocol import Found, Instance, Survey
from moorage.model.devices import MAX_MEMORY_MIB, WHOLE_CORES
from moorage.model.errors import InvalidInput
from moorage.model.partitions import Partitioning

_BLINDFOLD = {wiring.VISIBLE: "void"}
_CONTROL_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset")
_DOMAIN_LABEL = "ray.io/gpu-domain"


class NvidiaPlatform:
    def __init__(self, settings: NvidiaSettings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._toolkit = Toolkit(settings.cdi_spec_dirs)
        self._core = HamiCore(Path(settings.hami_core), host.state / "nvidia" / "vgpulock")
        # By device, as last listed. An outline is made before it is known which devices it is for.
        self._oversubscribed: dict[str, bool] = {}

    def listings(self, survey: Survey, found: Found, sharing: Sharing, foreign: Sequence[Instance]) -> list[Listing]:
        record = DeviceRecord(
            id=found.id,
            index=found.index,
            vendor="nvidia",
            model=found.model,
            memory_mib=found.memory_mib,
            slots=1,
            healthy=True,
            numa=found.numa,
            mode=hami.SOFT,
            enforced=self._core.present,
        )
        partitioning = None
        if found.partitioning:
            record, partitioning = self._in_mig_mode(record, found.partitioning, foreign)
        elif sharing.dedicated:
            record = replace(record, dedicated=True)
        else:
            memory_mib = min(max(1, int(found.memory_mib * sharing.memory_scaling)), MAX_MEMORY_MIB)
            cores = max(1, round(WHOLE_CORES * sharing.core_scaling))
            record = replace(record, slots=sharing.slots, memory_mib=memory_mib, cores=cores)
        self._oversubscribed[found.id] = record.memory_mib > found.memory_mib
        return [Listing(record, (NVIDIA_ROW.count,), partitioning)]

    def labels(self, survey: Survey) -> dict[str, str | None]:
        """NVIDIA's feature discovery may have written those under nvidia.com, so none of them is ever removed."""
        devices = survey.devices
        labels: dict[str, str | None] = {_DOMAIN_LABEL: survey.clique or None} if devices else {}
        if not (devices and self._settings.write_labels):
            return labels
        labels["nvidia.com/gpu.count"] = str(len(devices))  # Lost ones are among them.
        if len({(found.model, found.memory_mib) for found in devices}) == 1:
            labels["nvidia.com/gpu.product"] = _label_value(devices[0].model)
            labels["nvidia.com/gpu.memory"] = str(devices[0].memory_mib)
        if survey.clique:
            labels["nvidia.com/gpu.clique"] = survey.clique
        return labels

    def annotations(self, survey: Survey) -> dict[str, str | None]:
        return {}

    def separates_dies(self, survey: Survey, sharing: Sequence[Sharing]) -> bool:
        return False

    def standing(self, survey: Survey) -> Standing:
        if self._host.cdi:
            return Standing(blindfold=_BLINDFOLD)
        try:
            driver = self._driver()
        except InvalidInput:
            driver = None  # `outfit` refuses the container, and says why.
        self._core.try_to_make_locks()
        fittings = self._core.fittings(oversubscribed=any(self._oversubscribed.values()))
        return Standing(blindfold=_BLINDFOLD, outline=_joined(driver or Outfit(), fittings, Outfit(env=_BLINDFOLD)))

    def outfit(self, survey: Survey, tenant: Tenant, held: Sequence[Held]) -> Outfit:
        fractional = any(not (one.whole or one.share.partition) for one in held)
        limits = limit_variables([one.share for one in held]) if fractional else {}
        if not self._host.cdi:
            wiring.check_blindfold(tenant)
            wiring.check_limits(tenant, limits)
        try:
            driver = self._driver()
            if fractional:
                self._core.make_locks()
        except (InvalidInput, OSError) as error:
            raise Refusal(
                f"this node cannot give GPUs to containers until an administrator mends it: {error}"
            ) from None
        visible = _BLINDFOLD
        if driver is None:
            driver = Outfit(nodes=self._nodes([name for name in _CONTROL_NODES if (self._host.dev / name).exists()]))
            if self._host.cdi:  # NVIDIA's runtime adds the driver for these.
                visible = {wiring.VISIBLE: ",".join(o.instance.handle if o.instance else o.found.id for o in held)}
        oversubscribed = any(one.listing.record.memory_mib > one.found.memory_mib for one in held)
        fittings = self._core.fittings(oversubscribed=oversubscribed) if fractional else Outfit()
        own = self._nodes([name for one in held for name in _node_names(one)])
        return _joined(driver, fittings, Outfit(env=limits | visible, nodes=own))

    def pod_annotations(self, survey: Survey, tenant: Tenant, held: Sequence[Held]) -> dict[str, str]:
        return {}

    def _in_mig_mode(
        self, record: DeviceRecord, partitioning: Partitioning, foreign: Sequence[Instance]
    ) -> tuple[DeviceRecord, Partitioning]:
        # From all profiles, so that the slots that the kubelet knows stay as they are.
        slots = max((len(profile.spans) for profile in partitioning.profiles), default=1)
        allowed = self._settings.mig_profiles
        offered = [profile for profile in partitioning.profiles if not allowed or profile.name in allowed]
        taken = [span for instance in foreign if instance.device == record.id and (span := instance.partition.span)]
        profiles = tuple(
            replace(profile, spans=free)
            for profile in offered
            if (free := tuple(span for span in profile.spans if not any(map(span.overlaps, taken))))
        )
        closed = ""
        if not offered:
            closed = "is in MIG mode and has no profiles"
        elif not profiles:
            closed = "is taken up by MIG instances that Moorage did not make"
        record = replace(record, slots=slots, mode=hami.MIG, enforced=True, closed=closed)
        return record, replace(partitioning, profiles=profiles)

    def _driver(self) -> Outfit | None:
        common = self._toolkit.common()
        return common if common is None or self._host.cdi else without_hooks(common)

    def _nodes(self, names: Sequence[str]) -> tuple[DeviceNode, ...]:
        return tuple(DeviceNode(f"/dev/{name}", str(self._host.dev / name)) for name in dict.fromkeys(names))


def _node_names(held: Held) -> tuple[str, ...]:
    if held.found.partitioning and not held.instance:
        raise Refusal(f"GPU {held.found.id} is in MIG mode, and the grant names no instance. Create the pod again.")
    return (f"nvidia{held.found.index}", *(held.instance.nodes if held.instance else ()))


def _joined(*outfits: Outfit) -> Outfit:
    return Outfit(
        env={name: value for outfit in outfits for name, value in outfit.env.items()},
        nodes=tuple(node for outfit in outfits for node in outfit.nodes),
        mounts=tuple(mount for outfit in outfits for mount in outfit.mounts),
        folders=tuple(folder for outfit in outfits for folder in outfit.folders),
        files=tuple(file for outfit in outfits for file in outfit.files),
        hooks=tuple(hook for outfit in outfits for hook in outfit.hooks),
    )


def _label_value(model: str) -> str:
    """As NVIDIA's feature discovery spells it, so that the two never take turns."""
    return "-".join(re.sub(r"[^-A-Za-z0-9_. ]", "", model).split())[:63].strip("-_.")
