"""How one scheduler is configured."""

from dataclasses import dataclass, field

from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.leases import LEASE_NAMESPACE, SCHEDULER_LEASE
from moorage.kube.resources import Ref
from moorage.model.requests import DevicePolicy, Policy
from moorage.scheduler.healing.limits import Limits

DEFAULT_NAME = "moorage"
HAMI_NAME = "hami-scheduler"


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    names: tuple[str, ...] = (DEFAULT_NAME,)  # The values of spec.schedulerName that it takes.
    policy: Policy = Policy.PRICED
    device_policy: DevicePolicy | None = None
    catalog: Catalog = DEFAULT_CATALOG
    node_selector: str = ""  # Other nodes are not seen at all.
    leader_elect: bool = True
    lease_name: str = SCHEDULER_LEASE
    lease_namespace: str = LEASE_NAMESPACE
    # The Lease of a kube-scheduler that runs in the same pod, and this pod's host name. It leads only where that does.
    followed_lease: Ref | None = None
    hostname: str = ""
    labelled_pod: Ref | None = None  # Its own, if that is to carry HAMi's role label.
    hami_metrics: bool = False
    legacy_metrics: bool = False  # Those series under their old names too.
    preempt: bool = True
    reserve: bool = False  # Keep room for large pods that wait.
    reserve_fraction: float = 0.03  # Of all devices, that may be kept. One reservation is allowed whatever its size.
    auto_defrag: bool = False
    move_fraction: float = 0.018  # Automatic moves for each placement of the last hour. One plan is always allowed.
    brake: Limits = field(default_factory=Limits)
