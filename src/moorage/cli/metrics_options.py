"""The options that protect a service's metrics."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class MetricsAuth(StrEnum):
    AUTO = "auto"
    KUBERNETES = "kubernetes"
    NONE = "none"

    @property
    def guarded(self) -> bool | None:
        """None leaves it to the address."""
        return None if self is MetricsAuth.AUTO else self is MetricsAuth.KUBERNETES


MetricsAuthOption = Annotated[
    MetricsAuth,
    typer.Option(help="`kubernetes` asks for a token whose owner may get /metrics. `auto` does so beyond loopback."),
]
MetricsCertFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Serve probes and metrics over TLS. Reloaded when it changes.")
]
MetricsKeyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Its key.")]
