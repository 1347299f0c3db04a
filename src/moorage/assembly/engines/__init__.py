"""The presets: how each engine is told its place."""

from collections.abc import Mapping

from moorage.assembly.engines.generic import Generic
from moorage.assembly.engines.jax import Jax
from moorage.assembly.engines.preset import Preset
from moorage.assembly.engines.sglang import Sglang
from moorage.assembly.engines.torchrun import Torchrun
from moorage.assembly.engines.vllm import Vllm
from moorage.model.instances import Engine, InstanceSpec

_PRESETS: Mapping[Engine, type[Preset]] = {
    Engine.VLLM: Vllm,
    Engine.SGLANG: Sglang,
    Engine.TORCHRUN: Torchrun,
    Engine.JAX: Jax,
    Engine.GENERIC: Generic,
}


def preset_of(spec: InstanceSpec) -> Preset:
    return _PRESETS[spec.engine](spec)
