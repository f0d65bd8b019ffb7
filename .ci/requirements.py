"""Print the requirements of the named extras, or without any, those to build and import halftile.

The Makefile installs them apart from halftile, so that adding an extra does not rebuild it.
"""

import sys
import tomllib
from pathlib import Path

pyproject = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
if extras := sys.argv[1:]:
    requirements = [
        r for name in extras for r in pyproject["project"]["optional-dependencies"][name]
    ]
else:
    requirements = pyproject["build-system"]["requires"] + pyproject["project"]["dependencies"]
print(*requirements, sep="\n")
