"""What containerd, its network plugin and the kubelet are told. Nothing here is safe outside a closed network."""

import json
import resource
from pathlib import Path

from e2e.rig.images import BUSYBOX

CONTAINERD_SOCKET = "/run/containerd/containerd.sock"


def containerd(*, cdi: bool, cni_plugins: Path, cni_directory: Path) -> str:
    snapshotters = [f"io.containerd.snapshotter.v1.{name}" for name in ("aufs", "btrfs", "devmapper", "zfs")]
    return f"""
        version = 2
        disabled_plugins = {json.dumps(["io.containerd.internal.v1.opt", *snapshotters])}
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{BUSYBOX.reference}"
        enable_cdi = {json.dumps(cdi)}
        cdi_spec_dirs = ["/var/run/cdi"]
        restrict_oom_score_adj = true
        disable_apparmor = true
        [plugins."io.containerd.grpc.v1.cri".cni]
        bin_dir = "{cni_plugins}"
        conf_dir = "{cni_directory}"
    """


def network(subnet: str) -> str:
    addresses = {"type": "host-local", "subnet": subnet, "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipMasq": False, "ipam": addresses}
    return json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})


def kubelet(address: str) -> str:
    return json.dumps(
        {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": address,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": False,
            "failSwapOn": False,
            "evictionHard": {"memory.available": "50Mi"},
            "imageGCHighThresholdPercent": 100,
            "nodeStatusUpdateFrequency": "2s",  # How soon a change in a plugin's slots shows on the node.
            # The rest keeps the kubelet's hands off the host.
            "protectKernelDefaults": True,
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            "oomScoreAdj": 0,
            "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        }
    )
