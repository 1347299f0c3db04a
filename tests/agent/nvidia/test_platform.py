import shutil
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from moorage.agent.nvidia import NvidiaPlatform, NvidiaSettings
from moorage.agent.outfits import DeviceNode, Mount, Refusal
from moorage.agent.platform import Held, Host, Sharing, Tenant
from moorage.drivers.fleets.nvidia import MACHINES
from moorage.drivers.protocol import Instance, Survey
from moorage.model.devices import Share
from moorage.model.partitions import Partition, Span

L4, MIG = MACHINES["l4"]("n", 0), MACHINES["a100-mig"]("n", 0)
VISIBLE = "NVIDIA_VISIBLE_DEVICES"
TENANT = Tenant(namespace="default", pod="p", uid="u", container="main")
LIMITS = {"CUDA_DEVICE_MEMORY_LIMIT_0": "3000m", "CUDA_DEVICE_SM_LIMIT": "25"}
KEYS = {name: f"main.limits.moorage.dev/{name}" for name in LIMITS}
WIRED = replace(TENANT, wired=KEYS, annotations={KEYS[name]: value for name, value in LIMITS.items()})
USUAL = Sharing()


@pytest.fixture
def make(tmp_path):
    def make(*, cdi=True, spec=False, core=False, **settings):
        for folder in ("dev", "cdi"):
            (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / "dev/nvidiactl").touch()
        if spec:
            shutil.copy(Path(__file__).parent / "nvidia.yaml", tmp_path / "cdi")
        if core:
            (tmp_path / "libvgpu.so").write_bytes(b"\x7fELF")
        settings |= {"cdiSpecDirs": [str(tmp_path / "cdi")], "hamiCore": str(tmp_path / "libvgpu.so")}
        host = Host(dev=tmp_path / "dev", state=tmp_path / "state", cdi=cdi)
        return NvidiaPlatform(msgspec.convert(settings, NvidiaSettings), host)

    return make


def listed(platform, survey=L4, sharing=USUAL, foreign=(), index=0):
    (listing,) = platform.listings(survey, survey.devices[index], sharing, foreign)
    return listing


def held(platform, index=1, mib=23034, cores=0, survey=L4, sharing=USUAL, instance=None):
    found, listing = survey.devices[index], listed(platform, survey, sharing, index=index)
    share = Share(found.id, mib, cores, partition=instance and instance.partition)
    return Held(share=share, listing=listing, found=found, sharing=sharing, instance=instance)


def instance(profile, start, size):
    partition, nodes = Partition(profile, Span(start, size)), (f"nvidia-caps/nvidia-cap{start}",)
    return Instance(device="GPU-n-0", partition=partition, handle=f"MIG-{start}", nodes=nodes)


def paths(items):
    return [item.path for item in items]


@pytest.mark.parametrize("settings", [{"hamicore": "/a"}, {"hamiCore": "libvgpu.so"}, {"resource": "gpu"}])
def test_a_mistaken_setting_is_named(settings):
    with pytest.raises(msgspec.ValidationError, match=next(iter(settings))):
        msgspec.convert(settings, NvidiaSettings)


def test_a_shared_gpu_is_scaled_and_a_dedicated_one_is_not(make):
    sharing = Sharing(slots=4, memory_scaling=1.5, core_scaling=2)
    listing = listed(make(), sharing=sharing)
    record = listing.record
    assert (record.slots, record.memory_mib, record.cores, record.mode) == (4, 34551, 200, "hami-core")
    assert listing.resources == ("nvidia.com/gpu",)
    record = listed(make(), sharing=replace(sharing, dedicated=True)).record
    assert (record.slots, record.memory_mib, record.cores, record.dedicated) == (1, 23034, 100, True)


def test_shares_are_enforced_only_while_the_library_is_there(make, tmp_path):
    platform = make()
    assert not listed(platform).record.enforced
    (tmp_path / "libvgpu.so").touch()
    assert not listed(platform).record.enforced
    (tmp_path / "libvgpu.so").write_bytes(b"\x7fELF")
    assert listed(platform).record.enforced


def test_slices_under_foreign_instances_are_not_offered(make):
    listing = listed(make(), MIG, Sharing(memory_scaling=2), [instance("3g.20gb", 0, 4), instance("1g.5gb+me", 6, 1)])
    assert {p.name: [s.start for s in p.spans] for p in listing.partitioning.profiles} == {
        "1g.5gb": [5, 4],
        "2g.10gb": [4],
    }
    record = listing.record
    assert (record.mode, record.slots, record.memory_mib, record.enforced, record.closed) == ("mig", 7, 40960, True, "")
    assert "did not make" in listed(make(), MIG, foreign=[instance("7g.40gb", 0, 8)]).record.closed


def test_profiles_can_be_chosen(make):
    assert [p.name for p in listed(make(migProfiles=["2g.10gb"]), MIG).partitioning.profiles] == ["2g.10gb"]
    assert "no profiles" in listed(make(migProfiles=["2g.20gb"]), MIG).record.closed


def test_labels_name_the_product_and_the_clique(make):
    survey = MACHINES["gb200"]("n", 3)
    assert survey.clique == MACHINES["gb200"]("m", 3).clique != MACHINES["gb200"]("n", 4).clique
    assert make().labels(survey) == {
        "nvidia.com/gpu.product": "NVIDIA-GB200",
        "nvidia.com/gpu.count": "4",
        "nvidia.com/gpu.memory": "189471",
        "nvidia.com/gpu.clique": survey.clique,
        "ray.io/gpu-domain": survey.clique,
    }
    assert make(writeLabels=False).labels(survey) == {"ray.io/gpu-domain": survey.clique}


def test_labels_that_feature_discovery_may_have_written_are_never_removed(make):
    mixed = replace(L4, devices=(L4.devices[0], MIG.devices[1]), problems=("GPU number 1 does not answer",))
    assert make().labels(mixed) == {"nvidia.com/gpu.count": "2", "ray.io/gpu-domain": None}
    assert make().labels(Survey(vendor="nvidia")) == {}


def test_a_whole_gpu_gets_the_driver_from_nvidias_spec_and_no_limits(make, tmp_path):
    platform = make(spec=True, core=True)
    outfit = platform.outfit(L4, TENANT, [held(platform)])
    assert outfit.env == {VISIBLE: "void", "NVIDIA_CTK_LIBCUDA_DIR": "/usr/lib64"}
    assert outfit.nodes == (
        DeviceNode("/dev/nvidiactl", "/dev/nvidiactl"),
        DeviceNode("/dev/nvidia-uvm", "/run/nvidia/driver/dev/nvidia-uvm"),
        DeviceNode("/dev/nvidia1", str(tmp_path / "dev/nvidia1")),
    )
    assert paths(outfit.mounts) == ["/usr/lib64/libcuda.so.570.86.15", "/usr/bin/nvidia-smi"]
    assert not any(mount.writable for mount in outfit.mounts)
    assert [(hook.stage, hook.args[1]) for hook in outfit.hooks] == [("createContainer", "create-symlinks")]
    assert platform.standing(L4).blindfold == {VISIBLE: "void"}


def test_without_a_spec_the_gpus_are_named_for_nvidias_runtime_but_only_by_cdi(make):
    for cdi, visible in ((True, "GPU-n-0,GPU-n-1"), (False, "void")):
        platform = make(cdi=cdi)
        outfit = platform.outfit(L4, TENANT, [held(platform, 0), held(platform, 1)])
        assert outfit.env == {VISIBLE: visible}
        assert paths(outfit.nodes) == ["/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia1"]


def test_a_broken_spec_refuses_containers_and_does_not_stop_the_plugin(make, tmp_path):
    platform = make(cdi=False)
    (tmp_path / "cdi/nvidia.yaml").write_text("kind: [")
    assert platform.standing(L4).outline.mounts == ()
    with pytest.raises(Refusal, match=r"nvidia\.yaml cannot be read"):
        platform.outfit(L4, TENANT, [held(platform)])


def test_a_share_has_its_limits_even_with_nothing_to_enforce_them(make):
    platform = make()
    outfit = platform.outfit(L4, TENANT, [held(platform, mib=3000, cores=25)])
    assert outfit.env == LIMITS | {VISIBLE: "GPU-n-1"}
    assert (outfit.mounts, outfit.files, outfit.folders) == ((), (), ())


def test_a_share_preloads_hami_core(make, tmp_path):
    platform = make(core=True)
    outfit = platform.outfit(L4, TENANT, [held(platform, mib=3000, cores=25, sharing=Sharing(memory_scaling=2))])
    (library, locks), (cache,), (preload,) = outfit.mounts, outfit.folders, outfit.files
    assert (library.host_path, library.writable) == (str(tmp_path / "libvgpu.so"), False)
    assert (preload.path, preload.text) == ("/etc/ld.so.preload", f"{library.path}\n")
    assert (locks.path, locks.writable, Path(locks.host_path).stat().st_mode & 0o777) == ("/tmp/vgpulock", True, 0o777)
    assert cache.writable
    assert Path(outfit.env["CUDA_DEVICE_MEMORY_SHARED_CACHE"]).parent == Path(cache.path)
    assert outfit.env["CUDA_OVERSUBSCRIBE"] == "true"


def test_mig_instances_come_with_their_capabilities_and_no_limits(make):
    platform = make(core=True)
    two = [held(platform, 0, 4864, 14, MIG, instance=instance("1g.5gb", start, 1)) for start in (6, 5)]
    outfit = platform.outfit(MIG, TENANT, two)
    assert outfit.env == {VISIBLE: "MIG-6,MIG-5"}
    assert [Path(path).name for path in paths(outfit.nodes)] == ["nvidiactl", "nvidia0", "nvidia-cap6", "nvidia-cap5"]
    with pytest.raises(Refusal, match="MIG mode"):
        platform.outfit(MIG, TENANT, [held(platform, 0, 40960, 0, MIG)])


def test_the_outline_covers_a_ticket_directorys_outfit(make):
    platform = make(cdi=False, spec=True, core=True)
    share = held(platform, mib=3000, cores=25, sharing=Sharing(memory_scaling=2))
    outline, outfit = platform.standing(L4).outline, platform.outfit(L4, WIRED, [share])
    assert (outline.mounts, outline.folders, outline.files) == (outfit.mounts, outfit.folders, outfit.files)
    assert outfit.env == outline.env | LIMITS
    assert outfit.hooks == ()
    for name in ("libcuda.so.1", "libcuda.so"):
        assert Mount(f"/usr/lib64/{name}", "/run/nvidia/driver/usr/lib64/libcuda.so.570.86.15") in outfit.mounts


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wired": {}}, "--wire-limits"),
        ({"wired": {}, "env": LIMITS}, "--wire-limits"),
        ({"wired": KEYS | {"CUDA_DEVICE_SM_LIMIT": "mine"}}, "must take CUDA_DEVICE_SM_LIMIT"),
        ({"annotations": {}}, "must be '3000m'"),
        ({"annotations": WIRED.annotations | {KEYS["CUDA_DEVICE_SM_LIMIT"]: "0"}}, "must be '25'"),
        ({"env": {VISIBLE: "all"}}, "Remove the variable"),
        ({"env": {VISIBLE: "$(OTHER)"}}, "Remove the variable"),
        ({"wired": KEYS | {VISIBLE: ""}}, "Remove the variable"),
    ],
)
def test_a_ticket_directory_refuses_variables_that_the_grant_does_not_give(make, changes, message):
    platform, tenant = make(cdi=False), replace(WIRED, **changes)
    share = held(platform, mib=3000, cores=25)
    with pytest.raises(Refusal, match=message):
        platform.outfit(L4, tenant, [share])
    assert make(cdi=True).outfit(L4, tenant, [share]).env == LIMITS | {VISIBLE: "GPU-n-1"}


@pytest.mark.parametrize("value", ["", "none", "void"])
def test_a_whole_gpu_needs_no_wiring_and_may_hide_devices(make, value):
    platform = make(cdi=False)
    outfit = platform.outfit(L4, replace(TENANT, env={VISIBLE: value}), [held(platform, cores=100)])
    assert paths(outfit.nodes)[-1] == "/dev/nvidia1"
