import re
import signal

from tests.support.sandbox import python_family, wait_until


def test_the_demo_places_its_workload_shows_it_and_cleans_up(binaries, tmp_path):
    with python_family(tmp_path, "-m", "moorage", "demo") as family:
        output = family.parent.communicate()[0]
        assert family.parent.returncode == 0, output
        assert family.leftovers() == []
    _, status, why = re.split(r"^\$ moorage (?:status|why too-big)$", output, flags=re.MULTILINE)
    assert "node-06" in status
    assert "16,384 MiB" in why  # What an 80 GiB card lacks for 96.
    assert "Pods: 45 running, 3 finished, 1 waiting." in output


def test_an_interrupted_demo_claims_no_success(binaries, tmp_path):
    with python_family(tmp_path, "-m", "moorage", "demo") as family:
        wait_until(lambda: any("kube-apiserver" in line for line in family.running().values()))
        family.signal(signal.SIGINT)
        assert "Checked" not in family.parent.communicate()[0]
        assert family.parent.returncode == 130
        assert family.leftovers() == []
