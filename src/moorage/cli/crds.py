"""`moorage crds`"""

import yaml

from moorage.cli.options import Format, ManifestFormat, ManifestOutput
from moorage.cli.output import print_data
from moorage.dialects.crds import definitions


def crds(output: ManifestOutput = ManifestFormat.YAML) -> None:
    """Print the custom resource definitions, for `kubectl apply -f -`."""
    if output is ManifestFormat.JSON:
        print_data({"apiVersion": "v1", "kind": "List", "items": list(yaml.safe_load_all(definitions()))}, Format.JSON)
    else:
        print(definitions(), end="")
