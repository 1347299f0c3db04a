"""`moorage crds`"""

from importlib.resources import files


def crds() -> None:
    """Print the custom resource definitions, for `kubectl apply -f -`."""
    print(files("moorage.dialects").joinpath("crds.yaml").read_text(encoding="utf-8"), end="")
