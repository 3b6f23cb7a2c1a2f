"""The folder in which rwkv-web caches things, outside a browser."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """The folder that RWKV_WEB_CACHE names, or else `rwkv-web` in the system's cache folder."""
    import platformdirs  # Pyodide does not have it

    chosen = os.environ.get("RWKV_WEB_CACHE")
    if chosen:
        return Path(chosen).expanduser()
    # Version 0.1.0 downloaded to this folder on macOS too, and those models must still be found.
    xdg_folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rwkv-web"
    if (xdg_folder / "models").is_dir():
        return xdg_folder
    return platformdirs.user_cache_path("rwkv-web", appauthor=False, opinion=False)
