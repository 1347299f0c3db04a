"""The files by which vCANN-RT, a library inside the container, holds it to its share of a chip."""

import re
from collections.abc import Sequence
from pathlib import Path

from moorage.agent.ascend.names import A2, A3, A5
from moorage.agent.ascend.settings import AscendSettings
from moorage.agent.outfits import File, Folder, Mount, Outfit, Refusal
from moorage.agent.platform import Held, Host
from moorage.drivers.protocol import Found, Survey
from moorage.model.devices import WHOLE_CORES

MOST_TENANTS = 100
_LIBRARY = "/opt/enpu/vcann-rt/lib/libvruntime.so"
_CONFIGURATION = "/etc/enpu/vcann-rt"
_PRELOAD = "/etc/ld.so.preload"
_DCMI_DIRECTORY = "/usr/local/dcmi"
_POLICIES = {"fixed-share": 1, "elastic": 2, "best-effort": 3}
_DIE_ID = re.compile(r"[0-9A-Za-z][-0-9A-Za-z]{0,63}")  # It becomes a file's name.


class SoftSharing:
    def __init__(self, settings: AscendSettings, host: Host) -> None:
        self._settings = settings
        self._library = (settings.sharing == "soft" and settings.soft_library) or ""
        self._directory = host.state / "ascend-shares"

    def enforces(self, survey: Survey, found: Found) -> bool:
        return self._could_enforce(survey, found) and Path(self._library).is_file()

    def outline(self, survey: Survey) -> Outfit:
        """It does not depend on the library, which may be installed between a ticket's issue and its use."""
        chips = [found for found in survey.devices if self._could_enforce(survey, found)]
        return self._outfit(chips, "") if chips else Outfit()

    def outfit(self, survey: Survey, held: Sequence[Held]) -> Outfit:
        limited = [each for each in held if each.listing.record.numbered and each.listing.record.enforced]
        if all(each.whole for each in limited):
            return Outfit()
        if len(held) > 1:
            raise Refusal("vCANN-RT can limit a container on one NPU only. Ask for one, or for whole NPUs.")
        share, found = held[0].share, held[0].found
        if not self.enforces(survey, found):
            raise Refusal(f"{self._library} has gone from the node, so nothing would hold the container to its share.")
        if share.number is None or share.number >= MOST_TENANTS:
            raise Refusal(f"its share of {found.id} has no number below {MOST_TENANTS}. Create the pod again.")
        self._make_common_file(found)
        values = {
            "physical-npu-id": found.index,
            "virtual-npu-id": share.number,
            "aicore-quota": min(share.cores or WHOLE_CORES, WHOLE_CORES),
            "memory-quota": min(share.memory_mib, found.memory_mib),
            "shm-id": found.die_id,
            "scheduling-policy": _POLICIES[self._settings.soft_policy],
        }
        return self._outfit([found], "".join(f"{key}={value}\n" for key, value in values.items()))

    def _could_enforce(self, survey: Survey, found: Found) -> bool:
        return bool(self._library and survey.family in (A2, A3, A5) and _DIE_ID.fullmatch(found.die_id))

    def _outfit(self, chips: Sequence[Found], configuration: str) -> Outfit:
        common = (Mount(f"/dev/shm/{found.die_id}", str(self._common_file(found)), writable=True) for found in chips)
        # The library calls libdcmi, and some builds do not load it themselves.
        dcmi = Path(_DCMI_DIRECTORY, "libdcmi.so")
        preloaded = (str(dcmi), _LIBRARY) if _DCMI_DIRECTORY in self._settings.mounts and dcmi.exists() else (_LIBRARY,)
        return Outfit(
            mounts=(Mount(_LIBRARY, self._library), *common),
            folders=(Folder(_CONFIGURATION, {"npu_info.config": configuration}),),
            files=(File(_PRELOAD, "".join(f"{path}\n" for path in preloaded)),),
        )

    def _common_file(self, found: Found) -> Path:
        return self._directory / str(found.index) / found.die_id

    def _make_common_file(self, found: Found) -> None:
        """A chip's tenants take turns through it, so one that exists is left as it is."""
        path = self._common_file(found)
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            path.touch()
            path.chmod(0o666)  # A container may run as any user.
        except OSError as error:
            raise Refusal(f"the file that the tenants of {found.id} share cannot be made: {error}") from None
