"""The launcher's flags. Each has a variable, because the webhook writes the command line."""

from __future__ import annotations

import argparse
import ipaddress
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from moorage.launch.errors import BadSettings

_DAY_SECONDS = 86400


@dataclass(frozen=True)
class Settings:
    command: tuple[str, ...]
    assembler: SplitResult
    token_file: Path
    ca: str
    ca_file: Path | None
    claim_master: str
    rank_table_file: Path | None
    scratch_dir: Path | None
    termination_log: Path
    grace_seconds: float
    probe_period_seconds: float
    probe_timeout_seconds: float
    probe_failures: int


def build_parser(environment: Mapping[str, str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="moorage launch",
        usage="%(prog)s [flags] -- COMMAND [ARGUMENT ...]",
        description="Run a command as a member of an instance.",
        allow_abbrev=False,
    )

    def add(
        flag: str, metavar: str, variable: str, kind: Callable[[str], object], help: str, default: str | None = None
    ) -> None:
        source = f"${variable}, else {default}" if default else f"${variable}"
        value = environment.get(variable) or default
        parser.add_argument(flag, metavar=metavar, type=kind, default=value, help=f"{help} [{source}]")

    add("--assembler", "URL", "MOORAGE_ASSEMBLER", str, "where to check in")
    add("--token-file", "FILE", "MOORAGE_TOKEN_FILE", Path, "the pod's token", "/var/run/moorage/token")
    add("--assembler-ca", "PEM", "MOORAGE_ASSEMBLER_CA", str, "the CA to trust, in place of the system's")
    add("--assembler-ca-file", "FILE", "MOORAGE_ASSEMBLER_CA_FILE", Path, "the same, in a file")
    add("--claim-master", "1|FILE", "MOORAGE_CLAIM_MASTER", str, "ask for node rank 0: always, or while FILE exists")
    add("--rank-table-file", "FILE", "RANK_TABLE_FILE", Path, "where to write the rank table")
    add("--scratch-dir", "DIR", "MOORAGE_SCRATCH_DIR", Path, "where it goes otherwise, in place of a temporary one")
    add("--termination-log", "FILE", "MOORAGE_TERMINATION_LOG", Path, "gets the last words", "/dev/termination-log")
    add("--grace", "SECONDS", "MOORAGE_GRACE", _seconds, "between TERM and KILL when it stops the engine", "10")
    add("--probe-period", "SECONDS", "MOORAGE_PROBE_PERIOD", _seconds, "between probes", "2")
    add("--probe-timeout", "SECONDS", "MOORAGE_PROBE_TIMEOUT", _seconds, "for one probe", "10")
    add("--probe-failures", "COUNT", "MOORAGE_PROBE_FAILURES", _count, "in a row, to be unready", "3")
    parser.add_argument("--write-archive", metavar="FILE", type=Path, help="write the launcher as a zipapp, and exit")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def read_settings(flags: argparse.Namespace) -> Settings:
    command = flags.command[1:] if flags.command[:1] == ["--"] else flags.command
    if not command:
        raise BadSettings("there is no command to run. Write it after --.")
    if not flags.assembler:
        raise BadSettings("say where the assembler is, with --assembler or MOORAGE_ASSEMBLER.")
    return Settings(
        command=tuple(command),
        assembler=assembler_url(flags.assembler),
        token_file=flags.token_file,
        ca=flags.assembler_ca or "",
        ca_file=flags.assembler_ca_file,
        claim_master=flags.claim_master or "",
        rank_table_file=flags.rank_table_file,
        scratch_dir=flags.scratch_dir,
        termination_log=flags.termination_log,
        grace_seconds=flags.grace,
        probe_period_seconds=flags.probe_period,
        probe_timeout_seconds=flags.probe_timeout,
        probe_failures=flags.probe_failures,
    )


def assembler_url(text: str) -> SplitResult:
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or url.username is not None or url.query or url.fragment or " " in text:
        raise BadSettings("the assembler's URL is not usable. Write https://HOST:PORT, with no user and no query.")
    if url.scheme == "http" and not _is_loopback(url.hostname or ""):
        raise BadSettings(f"{text} would carry pods' tokens in the clear. Use https beyond loopback.")
    return url


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) <= _DAY_SECONDS:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0 and up to {_DAY_SECONDS}")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
