"""What becomes of a process's groups when it exits or forks."""

import subprocess
import sys

from moorage.kube.resources import GANGS, LEASES


def run(script):
    done = subprocess.run([sys.executable, "-c", f"from moorage import *\n{script}"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_clean_exit_leaves_only_detached_groups(scheduler, live, tmp_path):
    # By name, since Python's thread pools, where names are resolved, are shut by then.
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(
        kubeconfig.read_text().replace(
            "server: https://127.0.0.1", "tls-server-name: 127.0.0.1\n    server: https://localhost"
        )
    )
    run("""
import aiohttp, functools
aiohttp.TCPConnector = functools.partial(aiohttp.TCPConnector, use_dns_cache=False)
groups = [placement_group([{"CPU": 1}]) for _ in range(20)]
placement_group([{"CPU": 1}], name="named")
placement_group([{"CPU": 1}], name="kept", lifetime="detached")
pending = groups[0].ready()
assert not groups[1].wait(0.05)
""")
    assert [gang["metadata"]["name"] for gang in live.all(GANGS)] == ["kept"]
    assert live.all(LEASES) == []


def test_a_forked_child_has_its_own_connection_and_leaves_its_parents_groups(scheduler, live):
    output = run("""
import gc, os, sys, warnings
warnings.simplefilter("ignore", DeprecationWarning)
group = placement_group([{"CPU": 1}], name="parent")
ready = group.ready()
group.wait(0.05)
if not (child := os.fork()):
    print(placement_group_table(group)["state"], placement_group([{"CPU": 1}], name="child").name)
    del group, ready
    gc.collect()
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
print([record["name"] for record in placement_group_table().values()])
remove_placement_group(group)
print(type(ready.exception(20)).__name__)
""")
    assert output.splitlines() == ["PENDING child", "['parent']", "PlacementGroupRemoved"]
    assert live.all(LEASES) == []
