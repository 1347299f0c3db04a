"""HAMi's events about pods. They wait behind binds."""

from moorage.kube import events
from moorage.kube.resources import Ref


class Events(events.Events):
    def bind_ended(self, pod: Ref, node: str, error: str) -> None:
        if error:
            self.record(pod, "BindingFailed", error, warning=True)
        else:
            self.record(pod, "BindingSucceed", f"Successfully binding node [{node}] to {pod}")
