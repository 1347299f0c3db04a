"""JAX. It reads the coordinator's address itself, and the script passes the two numbers on."""

from moorage.assembly.endpoints import endpoints_per_pod
from moorage.assembly.engines.preset import Place, Preset, Variables, host_and_port


class Jax(Preset):
    def environment(self, place: Place) -> Variables:
        variables: Variables = {
            "JAX_COORDINATOR_ADDRESS": host_and_port(place.master, self.port("masterPort")),
            "JAX_NUM_PROCESSES": self.spec.pods * endpoints_per_pod(self.spec),
            "JAX_PROCESS_ID": place.endpoint.process,
        }
        count = len(place.endpoint.device_ranks)
        if self.spec.cpu_only:
            return variables | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": count}
        # The process sees only its own slice, so these count from 0.
        return variables | {"JAX_LOCAL_DEVICE_IDS": ",".join(map(str, range(count)))}
