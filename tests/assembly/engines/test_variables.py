"""The presets that add no flags."""

import pytest

from moorage.model.instances import Engine, Role
from tests.support.assemblies import SINGLE, foreign_variables, processes_of, spec_of

TRAINING = {"role": Role.TRAINING, "options": {"masterPort": "7000"}}
MASTER = {"MASTER_ADDR": "2001:db8::1", "MASTER_PORT": "7000"}
COORDINATOR = {"JAX_COORDINATOR_ADDRESS": "[2001:db8::1]:7000"}
# The number of processes, and the last one's variables.
CASES = {
    "one torchrun starts all of a pod's workers": (
        spec_of(2, data=8, engine=Engine.TORCHRUN, **TRAINING),
        2,
        {
            "PET_NNODES": "2",
            "PET_NPROC_PER_NODE": "4",
            "PET_NODE_RANK": "1",
            "PET_MASTER_ADDR": "2001:db8::1",
            "PET_MASTER_PORT": "7000",
            "PET_RDZV_BACKEND": "static",
            "PET_MAX_RESTARTS": "0",
        },
    ),
    "jax with a process for each replica": (
        spec_of(2, data=4, tensor=2, engine=Engine.JAX, **TRAINING),
        4,
        COORDINATOR | {"JAX_NUM_PROCESSES": "4", "JAX_PROCESS_ID": "3", "JAX_LOCAL_DEVICE_IDS": "0,1"},
    ),
    "jax with a process for each pod, on CPUs": (
        spec_of(2, data=6, endpoints=SINGLE, cpu_only=True, engine=Engine.JAX, **TRAINING),
        2,
        COORDINATOR
        | {"JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": "1", "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"},
    ),
    "a generic process in each pod": (
        spec_of(2, tensor=8, options={"masterPort": "7000"}),
        2,
        MASTER | {"RANK": "1", "WORLD_SIZE": "2"},
    ),
    "generic training counts processes": (spec_of(2, data=4, **TRAINING), 4, MASTER | {"RANK": "3", "WORLD_SIZE": "4"}),
    "generic servers side by side are no group": (spec_of(data=2), 2, {}),
}


@pytest.mark.parametrize(("spec", "count", "expected"), CASES.values(), ids=list(CASES))
def test_variables(spec, count, expected):
    processes = processes_of(spec, prefix="2001:db8::")
    assert [process.arguments for process in processes] == [()] * count
    assert foreign_variables(processes[-1]) == expected
