"""SGLang: flags for `python -m sglang.launch_server --model-path MODEL`."""

from moorage.assembly.engines.preset import Place, Preset, Variables


class Sglang(Preset):
    def environment(self, place: Place) -> Variables:
        return {"SGLANG_HOST_IP": place.address}
