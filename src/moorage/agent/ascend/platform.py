"""The agent's Platform for Ascend."""

from collections.abc import Sequence

from moorage.agent.ascend import metadata
from moorage.agent.ascend.listings import Lister
from moorage.agent.ascend.names import A3, Names
from moorage.agent.ascend.outfitting import Outfitter
from moorage.agent.ascend.settings import AscendSettings
from moorage.agent.ascend.soft import SoftSharing
from moorage.agent.outfits import Outfit, Standing
from moorage.agent.platform import Held, Host, Listing, Sharing, Tenant
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.drivers.protocol import Found, Instance, Survey


class AscendPlatform:
    def __init__(self, settings: AscendSettings, host: Host) -> None:
        """Raises InvalidInput."""
        soft = SoftSharing(settings, host)
        self._settings = settings
        self._names = Names(settings, DEFAULT_CATALOG)
        self._lister = Lister(settings, self._names, soft)
        self._outfitter = Outfitter(settings, host, soft)

    def listings(self, survey: Survey, found: Found, sharing: Sharing, foreign: Sequence[Instance]) -> list[Listing]:
        """A chip may have several, and one that has no resources is listed but not offered."""
        return self._lister.listings(survey, found, sharing, foreign)

    def labels(self, survey: Survey) -> dict[str, str | None]:
        return metadata.node_labels(survey)

    def annotations(self, survey: Survey) -> dict[str, str | None]:
        return metadata.node_annotations(survey, self._names)

    def separates_dies(self, survey: Survey, sharing: Sequence[Sharing]) -> bool:
        if survey.family != A3:
            return False
        if self._settings.separate_dies is not None:
            return self._settings.separate_dies
        return self._settings.sharing in ("soft", "vnpu") and not all(each.dedicated for each in sharing)

    def standing(self, survey: Survey) -> Standing:
        return self._outfitter.standing(survey)

    def outfit(self, survey: Survey, tenant: Tenant, held: Sequence[Held]) -> Outfit:
        return self._outfitter.outfit(survey, tenant, held)

    def pod_annotations(self, survey: Survey, tenant: Tenant, held: Sequence[Held]) -> dict[str, str]:
        return metadata.pod_annotations(survey, tenant, held, self._names)
