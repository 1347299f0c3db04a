"""Times one burst of placement groups, with the same calls for Moorage and for Ray.

    python -P group_client.py moorage|ray SETTINGS_JSON RESULT_FILE

It runs in Ray's environment too, so it imports nothing of the project's at the top. Once the result is written it
waits to be ended, so that its parent can take any exit for a failure.
"""

import json
import signal
import sys
import time
from pathlib import Path
from typing import Any

_WAIT_SECONDS = 120
_SMALLEST_OBJECT_STORE = 80 * 2**20


def measure(library: Any, *, warm_up: int, timed: int, bundles: int, bundle_cpus: int) -> dict[str, Any]:
    def burst(count: int) -> None:
        wanted = [{"CPU": bundle_cpus}] * bundles
        groups = [library.placement_group(wanted, strategy="STRICT_PACK") for _ in range(count)]
        for group in groups:
            if not group.wait(_WAIT_SECONDS):
                sys.exit(f"a group was not ready in {_WAIT_SECONDS} seconds: {library.placement_group_table(group)}")

    burst(warm_up)  # They stay, so that their removal does not fall on the clock.
    started = time.perf_counter()
    burst(timed)
    seconds = time.perf_counter() - started
    groups = [
        {"id": id_, "state": record["state"], "nodes": list(record["bundles_to_node_id"].values())}
        for id_, record in library.placement_group_table().items()
    ]
    return {"seconds": seconds, "groups": groups}


def with_moorage(settings: dict[str, int]) -> dict[str, Any]:
    import moorage

    return measure(moorage, **settings)


def with_ray(settings: dict[str, int]) -> dict[str, Any]:
    import ray

    cpus = (settings["warm_up"] + settings["timed"]) * settings["bundles"] * settings["bundle_cpus"]
    ray.init(
        address="local",
        num_cpus=cpus,
        num_gpus=0,
        resources={"TPU": 0},  # Where it finds one, Ray asks the cloud's metadata service about it.
        include_dashboard=False,
        object_store_memory=_SMALLEST_OBJECT_STORE,
    )
    try:
        node = ray.get_runtime_context().get_node_id()
        return measure(ray.util, **settings) | {"version": ray.__version__, "cpus_by_node": {node: cpus}}
    finally:
        ray.shutdown()


def main() -> None:
    side, settings, result = sys.argv[1:]
    outcome = {"moorage": with_moorage, "ray": with_ray}[side](json.loads(settings))
    draft = Path(f"{result}.draft")
    draft.write_text(json.dumps(outcome))
    draft.rename(result)
    signal.pause()


if __name__ == "__main__":
    main()
