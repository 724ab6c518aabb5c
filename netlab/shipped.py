"""Folders that travel with the package: inside it in a wheel, beside it in a checkout."""

from pathlib import Path


def folder(name: str) -> Path:
    package = Path(__file__).parent
    inside = package / "data" / name
    return inside if inside.is_dir() else package.parent / name
