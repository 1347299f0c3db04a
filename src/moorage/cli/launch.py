"""`moorage launch`"""

from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from moorage.launch.main import main


class _Verbatim(TyperGroup):
    """The launcher reads its own flags, since it also runs where Typer is not installed."""

    def parse_args(self, ctx: Any, args: list[str]) -> NoReturn:
        raise typer.Exit(main(args))


launch = typer.Typer(cls=_Verbatim, help="Run a command as a member of an instance.")
