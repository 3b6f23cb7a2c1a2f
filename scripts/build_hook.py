"""Builds the site into the package before a wheel is made, or an editable install."""

import os
import shutil
import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SiteHook(BuildHookInterface):  # type: ignore[type-arg]
    """Hatch's build hook. It installs the npm packages if they are missing, then runs the build."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        npm = shutil.which("npm")
        if npm is None:
            self.app.abort(
                "Building rwkv-web from source needs Node.js 20.19 or later, with npm, and none is "
                "on the PATH. Install it, or install a wheel that was built elsewhere."
            )
            return
        installed = subprocess.run([npm, "ls", "--include=dev"], cwd=self.root, capture_output=True)
        if installed.returncode:
            self._run(npm, "ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund")
        self._run(npm, "run", "build")

    def _run(self, *command: str) -> None:
        environment = {**os.environ, "RWKV_WEB_PYTHON": sys.executable}
        if subprocess.run(command, cwd=self.root, env=environment).returncode:
            self.app.abort(f"`npm {' '.join(command[1:])}` failed, for the reason given above.")
