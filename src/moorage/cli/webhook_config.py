"""`moorage webhook-config`"""

from pathlib import Path
from typing import Annotated

import typer

from moorage.cli.device_config import DeviceConfig, load_catalog
from moorage.cli.options import Format, ManifestFormat, ManifestOutput
from moorage.cli.output import print_data
from moorage.dialects.admission.configuration import configuration, service_target, url_target
from moorage.http.tls import read_ca
from moorage.model.errors import InvalidInput


def webhook_config(
    service: Annotated[
        str | None,
        typer.Option(metavar="NS/NAME[:PORT]", help="The Service in front of the webhook. The port defaults to 443."),
    ] = None,
    url: Annotated[str | None, typer.Option(help="Where the webhook is, if no Service is in front of it.")] = None,
    ca_file: Annotated[
        Path | None, typer.Option(help="The CA of the webhook's certificate. Leave it out if a tool injects it.")
    ] = None,
    device_config: DeviceConfig = None,
    output: ManifestOutput = ManifestFormat.YAML,
) -> None:
    """Print the MutatingWebhookConfiguration, for `kubectl apply -f -`."""
    if service is not None and url is None:
        target = service_target(service)
    elif url is not None and service is None:
        target = url_target(url)
    else:
        raise InvalidInput("say where the webhook is with either --service or --url.")
    ca = read_ca(ca_file, pipe=True) if ca_file else ""
    manifest = configuration(load_catalog(device_config), target, ca.encode())
    print_data(manifest, Format(output))
