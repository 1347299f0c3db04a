"""The device nodes, driver files and variables that a container needs for its chips."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage.agent.ascend.listings import PLAIN
from moorage.agent.ascend.names import A5, FAMILY_310B, number_of
from moorage.agent.ascend.settings import DRIVER, AscendSettings
from moorage.agent.ascend.soft import SoftSharing
from moorage.agent.outfits import DeviceNode, Mount, Outfit, Refusal, Standing
from moorage.agent.platform import Held, Host, Tenant
from moorage.drivers.protocol import Survey

VISIBLE = "ASCEND_VISIBLE_DEVICES"
# The second would have the runtime cut a vNPU that no ledger knows of.
_BLINDFOLD = {VISIBLE: "", "ASCEND_VNPU_SPECS": ""}
_SHOWS_NOTHING = ("", "void")
_SIZES = ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "MS_WORKER_NUM", "MS_LOCAL_WORKER", "CM_WORKER_SIZE", "CM_LOCAL_WORKER")

_SOC = "Atlas 200I SoC A1"
_MANAGER = "davinci_manager"
_COMMON_NODES = ("hisi_hdc", "devmm_svm", "dvpp_cmdlist")
_NODE_DIRECTORIES = ("uburma", "ummu")
_EDGE_NODES = ("vpc", "vdec", "sys", "ts_aisle", "svm0", "log_drv", "upgrade")
_310B_NODES = (*_EDGE_NODES, "pngd", "venc", "acodec", "ai", "ao", "vo", "hdmi")
_SOC_NODES = (*_EDGE_NODES, "spi_smbus", "user_config", "memory_bandwidth")
_SOC_OPTIONAL_NODES = ("event_sched", "xsmem_dev")

# By the type of super pod.
_TOPOLOGIES = dict(enumerate(("850_1", "950_1", "950_2", "850_2", "850_3", "350_1", "350_3")))


class Outfitter:
    def __init__(self, settings: AscendSettings, host: Host, soft: SoftSharing) -> None:
        self._settings = settings
        self._host = host
        self._soft = soft
        self._driver = Path(settings.driver_directory)
        detected = os.environ.get("ASCEND_DOCKER_RUNTIME", "").lower() == "true"
        self._has_runtime = detected if settings.runtime is None else settings.runtime

    def standing(self, survey: Survey) -> Standing:
        parts = Outfit(mounts=self._driver_mounts()), self._topology(survey), self._soft.outline(survey)
        return Standing(blindfold=_BLINDFOLD, outline=_together(*parts))

    def outfit(self, survey: Survey, tenant: Tenant, held: Sequence[Held]) -> Outfit:
        self._check(tenant, held)
        if self._goes_by_runtime(survey):
            chips = Outfit(env=_runtime_variables(survey, tenant, held))
        else:
            # By CDI the variables come last, and so also undo any that the container's spec sets.
            env = _BLINDFOLD if self._host.cdi else {}
            chips = Outfit(env=env, nodes=self._nodes(survey, held), mounts=self._driver_mounts())
        return _together(chips, self._topology(survey), self._soft.outfit(survey, held))

    def _check(self, tenant: Tenant, held: Sequence[Held]) -> None:
        who = f"container {tenant.container}"
        if not self._host.cdi and (VISIBLE in tenant.wired or tenant.env.get(VISIBLE, "") not in _SHOWS_NOTHING):
            raise Refusal(
                f"{who} sets {VISIBLE}, which could show it NPUs that it was not given. "
                "Remove the variable: its own NPUs are visible without it."
            )
        for each in held:
            if each.share.partition and not each.instance:
                raise Refusal(f"the vNPU {each.share.partition.profile} has not been made on {each.found.id}.")
            if not (each.listing.resources or each.instance):
                raise Refusal(f"{each.found.id} {each.listing.record.closed}. Create the pod again.")
        if len(held) > 1 and any(each.instance for each in held):
            raise Refusal(f"{who} has a vNPU, and so can have no other NPU. Ask for one vNPU, or for whole NPUs.")
        if len(held) > 1 and any(each.listing.record.mode == PLAIN for each in held):
            raise Refusal(f"this node's NPUs are shared, so {who} can have only one share. Ask for 1.")

    def _goes_by_runtime(self, survey: Survey) -> bool:
        """The runtime is told by a variable, and cannot serve mixed cards or the 200I SoC."""
        mixed = self._settings.mixed_cards and survey.family == "Ascend310P"
        return self._has_runtime and self._host.cdi and not (mixed or _is_soc(survey))

    def _nodes(self, survey: Survey, held: Sequence[Held]) -> tuple[DeviceNode, ...]:
        dev = self._host.dev
        # The name on the host, by the name in the container.
        required = dict(_chip_node(survey, each) for each in held) | {_MANAGER: _MANAGER}
        optional = list(_COMMON_NODES)
        for directory in _NODE_DIRECTORIES:
            optional += (f"{directory}/{path.name}" for path in sorted((dev / directory).glob("*")))
        if _is_soc(survey):
            required |= {name: name for name in _SOC_NODES}
            optional += _SOC_OPTIONAL_NODES
        elif survey.family == FAMILY_310B:
            optional += _310B_NODES
        if survey.family == FAMILY_310B and (dev / f"{_MANAGER}_docker").exists():
            required[_MANAGER] = f"{_MANAGER}_docker"
        for name in required.values():
            if not (dev / name).exists():
                raise Refusal(f"the node has no {dev / name}. Its Ascend driver may not be loaded.")
        present = {name: name for name in optional if (dev / name).exists() and not (dev / name).is_dir()}
        return tuple(DeviceNode(f"/dev/{name}", str(dev / source)) for name, source in (required | present).items())

    def _driver_mounts(self) -> tuple[Mount, ...]:
        driver = (Mount(f"{DRIVER}/{name}", str(self._driver / name)) for name in ("lib64", "include", "version.info"))
        others = (Mount(path, path) for path in self._settings.mounts)
        return tuple(mount for mount in (*driver, *others) if Path(mount.host_path).exists())

    def _topology(self, survey: Survey) -> Outfit:
        if survey.family != A5 or survey.super_pod_type not in _TOPOLOGIES:
            return Outfit()
        file = f"topo/950/atlas_{_TOPOLOGIES[survey.super_pod_type]}.json"
        if not (self._driver / file).is_file():
            return Outfit()
        mount = Mount(f"{DRIVER}/topo", str(self._driver / "topo"))
        return Outfit(env={"HCCL_TOPO_FILE_PATH": f"{DRIVER}/{file}"}, mounts=(mount,))


def _is_soc(survey: Survey) -> bool:
    return any(found.product == _SOC for found in survey.devices)


def _chip_node(survey: Survey, held: Held) -> tuple[str, str]:
    if instance := held.instance:
        return f"davinci{instance.handle}", f"vdavinci{instance.handle}"
    name = f"davinci{number_of(survey, held.found)}"
    return name, name


def _runtime_variables(survey: Survey, tenant: Tenant, held: Sequence[Held]) -> dict[str, str]:
    if instance := held[0].instance:
        env = {VISIBLE: instance.handle, "ASCEND_RUNTIME_OPTIONS": "VIRTUAL"}
    else:
        numbers = sorted(number_of(survey, each.found) for each in held)
        env = {VISIBLE: ",".join(map(str, numbers)), "ASCEND_RUNTIME_OPTIONS": ""}
    if held[0].share.partition:
        alone = dict.fromkeys(_SIZES, "1") | {"LOCAL_RANK": "0"}
        env |= {name: value for name, value in alone.items() if name not in tenant.env and name not in tenant.wired}
    if survey.family == FAMILY_310B:
        env["ASCEND_ALLOW_LINK"] = "True"
    return _BLINDFOLD | env


def _together(first: Outfit, *others: Outfit) -> Outfit:
    for other in others:
        first = replace(
            first,
            env={**first.env, **other.env},
            mounts=first.mounts + other.mounts,
            folders=first.folders + other.folders,
            files=first.files + other.files,
        )
    return first
