import re
import signal

from tests.support.sandbox import python_family, wait_until


def test_the_demo_places_its_workload_shows_it_and_cleans_up(binaries, tmp_path):
    with python_family(tmp_path, "-m", "moorage", "demo") as family:
        output = family.parent.communicate()[0]
        assert family.parent.returncode == 0, output
        assert family.leftovers() == []
    commands = r"^\$ (?:kubectl get gangs|moorage (?:why gang/too-wide|status|why too-big))$"
    _, gangs, why_gang, status, why = re.split(commands, output, flags=re.MULTILINE)
    assert re.search(r"job-pretrain-\w+ +CREATED +4 +4 +rack-3", gangs)
    assert re.search(r"too-wide +PENDING +0 +3", gangs)
    assert "needs 3 nodes in one rack; the best, rack-1, has 2" in why_gang
    assert re.search(r"DeviceFault .*DeviceResetStarted .*DeviceResetSucceeded .*back in service", why_gang, re.DOTALL)
    assert "node-06" in status
    assert "16,384 MiB" in why  # What an 80 GiB card lacks for 96.
    assert "Pods: 46 running, 3 finished, 4 waiting." in output


def test_an_interrupted_demo_claims_no_success(binaries, tmp_path):
    with python_family(tmp_path, "-m", "moorage", "demo") as family:
        wait_until(lambda: any("kube-apiserver" in line for line in family.running().values()))
        family.signal(signal.SIGINT)
        assert "Checked" not in family.parent.communicate()[0]
        assert family.parent.returncode == 130
        assert family.leftovers() == []
