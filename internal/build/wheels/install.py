"""The two steps of installing a tool's packages that need the sandbox's own Python. Neither runs a package's code."""

import glob
import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from typing import Any


def find_pip() -> str:
    """Returns what to add to the path for pip, which may be installed already."""
    return max(glob.glob("/usr/share/python-wheels/pip-*.whl"), default="")


def describe(markers: list[str]) -> dict[str, object]:
    """Says which wheels suit this Python, and which markers hold for it."""
    sys.path.append(find_pip())
    try:
        packaging: Any = __import__("pip._vendor.packaging", fromlist=["markers", "tags"])
    except ImportError:
        sys.exit("the python image has no pip; run `toolhost setup` as root")
    try:
        holds = [not marker or packaging.markers.Marker(marker).evaluate() for marker in markers]
    except ValueError as error:
        sys.exit(f"requirements.txt: {error}")
    return {
        "version": platform.python_version(),
        "platforms": list(dict.fromkeys(tag.platform for tag in packaging.tags.sys_tags() if tag.platform != "any")),
        "holds": holds,
    }


def install(requirements: str) -> dict[str, object]:
    """Checks the wheels in /in and what they depend on, and packs them as installed."""
    with open("/tmp/requirements.txt", "w", encoding="utf-8") as file:
        file.write(requirements)
    options = "--isolated --no-cache-dir --no-index --find-links=/in --only-binary=:all: --require-hashes"
    options += " --ignore-installed --no-compile --quiet --target=/tmp/packages --requirement=/tmp/requirements.txt"
    pip = subprocess.run(
        [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", *options.split()],
        env={**os.environ, "PYTHONPATH": find_pip()},
        stdout=sys.stderr,
        check=False,
    )
    if pip.returncode != 0:
        sys.exit("requirements.txt must list every package that its packages need, each with its hash")
    shutil.rmtree("/tmp/packages/bin", ignore_errors=True)  # launchers, which would lose their mode
    with zipfile.ZipFile("/out/packages.zip", "w", strict_timestamps=False) as archive:
        for folder, _, names in os.walk("/tmp/packages"):
            for path in (os.path.join(folder, name) for name in names):
                archive.write(path, os.path.relpath(path, "/tmp/packages"))
    return {}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    json.dump(describe(request["markers"]) if "markers" in request else install(request["requirements"]), sys.stdout)
