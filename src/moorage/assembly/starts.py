"""One member's start order. Its cost and size do not depend on how many members there are."""

import shlex
from collections.abc import Iterable, Sequence

from moorage.assembly.assignments import Assembly, Assignment
from moorage.assembly.chips import device_variable
from moorage.assembly.endpoints import Endpoint, endpoints_per_pod, pods_per_replica
from moorage.assembly.engines import preset_of
from moorage.assembly.engines.preset import Place, host_and_port
from moorage.assembly.peers import Key, Peers
from moorage.model.orders import Process, Start


def start_for(assembly: Assembly, node_rank: int, peers: Peers, key: Key) -> Start:
    assignment = assembly.assignments[node_rank]
    twins = [peer.assignments[node_rank] for peer in peers.like(key, assembly)]
    return Start(
        run=assembly.run,
        generation=assembly.generation,
        node_rank=node_rank,
        address=assignment.member.ip,
        processes=tuple(_process(assembly, assignment, endpoint, twins) for endpoint in assignment.endpoints),
        rank_table=assembly.needs_rank_table,
    )


def _process(assembly: Assembly, assignment: Assignment, endpoint: Endpoint, twins: Sequence[Assignment]) -> Process:
    preset = preset_of(assembly.spec)
    place = Place(
        endpoint=endpoint,
        node_rank=assignment.node_rank,
        address=assignment.member.ip,
        master=assembly.assignments[0].member.ip,
        replica_master=assembly.assignments[assignment.node_rank - endpoint.rank_in_replica].member.ip,
        run=assembly.run,
    )
    arguments = tuple(preset.arguments(place))
    sources = (host_and_port(twin.member.ip, twin.endpoints[endpoint.position].port) for twin in twins)
    ours = _facts(assembly, place) | {
        "MASTER_PORT": preset.port("masterPort"),
        "PEERS": _listed(sources),
        "ARGS": shlex.join(arguments),
    }
    variables = {f"MOORAGE_{name}": value for name, value in ours.items()} | preset.environment(place)
    sliced = len(assignment.endpoints) > 1 and endpoint.devices
    probed = endpoint.port in assignment.serving_ports
    return Process(
        arguments=arguments,
        environment={name: str(value) for name, value in variables.items()},
        device_variables={device_variable(assignment.member): endpoint.devices} if sliced else {},
        probe_port=endpoint.port if probed else 0,
        probe_path=preset.probe_path() if probed else "",
    )


def _facts(assembly: Assembly, place: Place) -> dict[str, str | int]:
    spec, endpoint = assembly.spec, place.endpoint
    return {
        "INSTANCE": assembly.instance,
        "RUN": assembly.run,
        "GENERATION": assembly.generation,
        "MODEL": spec.model,
        "REVISION": spec.revision,
        "ROLE": spec.role.value,
        "DISPATCH_CAPABILITIES": _listed(spec.dispatch_capabilities),
        "NODE_RANK": place.node_rank,
        "NODE_COUNT": spec.pods,
        "PROCESS_RANK": endpoint.process,
        "PROCESS_COUNT": spec.pods * endpoints_per_pod(spec),
        "ADDRESS": place.address,
        "MASTER_ADDR": place.master,
        "REPLICA": endpoint.replica,
        "REPLICA_COUNT": spec.parallel.data,
        "REPLICA_MASTER_ADDR": place.replica_master,
        "RANK_IN_REPLICA": endpoint.rank_in_replica,
        "PODS_PER_REPLICA": pods_per_replica(spec),
        "PORT": endpoint.port,
        "HEADLESS": int(endpoint.headless),
        "DEVICE_RANKS": _listed(endpoint.device_ranks),
        "DEVICE_COUNT": spec.parallel.world_size,
    }


def _listed(values: Iterable[object]) -> str:
    return ",".join(map(str, values))
