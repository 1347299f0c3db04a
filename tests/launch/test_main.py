import subprocess
import sys

import pytest
from typer.testing import CliRunner

from moorage.cli.main import build_app

URL = "--assembler=https://127.0.0.1:1"


def test_the_archive_is_the_same_whoever_writes_it(archive_file, tmp_path):
    for index, launcher in enumerate([["-m", "moorage", "launch"], ["-m", "moorage.launch"], ["-IS", archive_file]]):
        path = tmp_path / f"{index}.pyz"
        subprocess.run([sys.executable, *launcher, "--write-archive", path], check=True)
        assert path.read_bytes() == archive_file.read_bytes()


MISTAKES = {
    "no command": ([URL, "--"], "Write it after --"),
    "no assembler": (["--", "true"], "--assembler or MOORAGE_ASSEMBLER"),
    "not a URL": (["--assembler=assembler:8443", "--", "true"], "Write https://HOST:PORT"),
    "plain HTTP": (["--assembler=http://assembler.invalid", "--", "true"], "tokens in the clear"),
    "not a CA": ([URL, "--assembler-ca=none", "--", "true"], "must be in PEM form"),
    "not a time": ([URL, "--grace=nan", "--", "true"], "'nan' is not a number of seconds"),
    "not a count": ([URL, "--probe-failures=0", "--", "true"], "'0' is not a whole number above 0"),
    "nowhere to write": (["--write-archive=."], "cannot write .: Is a directory"),
}


@pytest.mark.parametrize(("arguments", "cure"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_ends_it_with_the_cure(arguments, cure, tmp_path):
    environment = {"MOORAGE_ASSEMBLER": "", "MOORAGE_TERMINATION_LOG": str(tmp_path / "absent")}
    result = CliRunner().invoke(build_app(["launch"]), ["launch", *arguments], env=environment)
    assert (result.exit_code, cure in result.output) == (2, True), result.output
    assert list(tmp_path.iterdir()) == []
