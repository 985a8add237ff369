"""The environment and version detection for third-party executables."""

import os
import re
import subprocess
import sys
from pathlib import Path

UTF8_LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"


def build_server_environment() -> dict[str, str]:
    """Return a minimal environment, without secrets or server settings such as PGPORT and JAVA_TOOL_OPTIONS."""
    inherited = {key: os.environ[key] for key in ("PATH", "LD_LIBRARY_PATH") if key in os.environ}
    return inherited | {"LC_ALL": UTF8_LOCALE, "TZ": "UTC"}


def get_major_version(executable: Path) -> int:
    """Return the first number that `executable --version` prints, or 0 if the command fails."""
    try:
        result = subprocess.run(
            [executable, "--version"], env=build_server_environment(), capture_output=True, check=True, timeout=30
        )
    except OSError, subprocess.SubprocessError:
        return 0
    match = re.search(rb" (\d+)", result.stdout)
    return int(match[1]) if match else 0
