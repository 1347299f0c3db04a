"""Moorage's custom resource definitions, a file for each."""

from importlib.resources import files


def definitions() -> str:
    """All of them, as one YAML stream."""
    found = sorted((file for file in files(__name__).iterdir() if file.name.endswith(".yaml")), key=lambda f: f.name)
    return "---\n".join(file.read_text(encoding="utf-8") for file in found)
