"""Any program: variables, and no flags."""

from moorage.assembly.endpoints import endpoints_per_pod
from moorage.assembly.engines.preset import Place, Preset, Variables


class Generic(Preset):
    def environment(self, place: Place) -> Variables:
        each = endpoints_per_pod(self.spec)
        if each > 1 and self.spec.serves:
            return {}  # Servers side by side are no process group.
        return {
            "MASTER_ADDR": place.master,
            "MASTER_PORT": self.port("masterPort"),
            "RANK": place.endpoint.process,
            "WORLD_SIZE": self.spec.pods * each,
        }
