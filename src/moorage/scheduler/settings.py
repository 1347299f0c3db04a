"""How one scheduler is configured."""

from dataclasses import dataclass

from moorage.model.requests import Policy

DEFAULT_NAME = "moorage"


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    names: tuple[str, ...] = (DEFAULT_NAME,)  # The values of spec.schedulerName that it takes.
    policy: Policy = Policy.PRICED
    leader_elect: bool = True
    lease_name: str = "moorage-scheduler"
    # Not the kubeconfig's namespace: replicas whose contexts differ must still contend for one lease.
    lease_namespace: str = "kube-system"
