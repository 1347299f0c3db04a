"""Entry points: each runs a command, and turns known failures into one line."""

import errno
import os
import sys
from typing import NoReturn

from moorage.cli.commands import build_app
from moorage.cli.exits import Exit, Failure
from moorage.cli.words import read_line
from moorage.model.errors import MoorageError

__all__ = ["build_app", "kubectl_complete", "kubectl_plugin", "main"]

_EXTRA_MODULES = {"cryptography", "google", "grpc", "numba", "numpy", "prometheus_client", "rattler", "uvloop"}


def main() -> None:
    _run("moorage", sys.argv[1:])


def kubectl_plugin() -> None:
    _run("kubectl moorage", sys.argv[1:])


def kubectl_complete() -> None:
    _run("kubectl moorage", ["__complete", *sys.argv[1:]])


def _run(program: str, words: list[str]) -> None:
    try:
        try:
            _dispatch(program, words)
        finally:
            print(end="", flush=True)  # Left to the interpreter's exit, a failure would be a traceback.
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
    except MoorageError as error:
        _fail(str(error), error.status if isinstance(error, Failure) else Exit.FAILED)
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in _EXTRA_MODULES:
            raise
        _fail(f'this command needs {package}. Install it with: pip install ".[all]"')
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # What is still buffered has nowhere to go.
        if error.errno == errno.EPIPE:
            sys.exit(Exit.FAILED)
        _fail(f"cannot write {error.filename or 'the output'}: {error.strerror}.")


def _dispatch(program: str, words: list[str]) -> None:
    if words[:1] == ["__complete"]:
        from moorage.cli.completion import print_candidates

        print_candidates(words[1:])
    else:
        line = read_line(words)
        line.root.main([*line.path, *line.arguments], prog_name=program)


def _fail(message: str, status: Exit = Exit.FAILED) -> NoReturn:
    from moorage.cli.output import plain

    print("moorage:", "\n".join(map(plain, message.split("\n"))), file=sys.stderr)
    sys.exit(status)
