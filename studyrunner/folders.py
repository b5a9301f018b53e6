"""Where the bundled studies and the migrations are."""

from pathlib import Path


def bundled_folder(name: str) -> Path:
    """A wheel carries the folder inside the package; in a checkout it lies beside the package."""
    package = Path(__file__).resolve().parent
    return package / name if (package / name).is_dir() else package.parent / name


def bundled_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled_folder("studies").glob("*.toml"))}
