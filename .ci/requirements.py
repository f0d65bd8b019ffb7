"""Print the requirements of the named extra, or without one, those to build and import halftile.

The Makefile installs them apart from halftile, so that adding an extra does not rebuild it.
"""

import sys
import tomllib
from pathlib import Path

pyproject = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
if len(sys.argv) > 1:
    requirements = pyproject["project"]["optional-dependencies"][sys.argv[1]]
else:
    requirements = pyproject["build-system"]["requires"] + pyproject["project"]["dependencies"]
print(*requirements, sep="\n")
