"""Make ``halftile._core`` come from the folder that CORE_FOLDER names.

The editable install's import hook outranks ``sys.path``. Python imports this file after that hook
is in place, and does so in the tests' child processes too.
"""

import os
import sys
from importlib.machinery import PathFinder


class CoreFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "halftile._core":
            return None
        return PathFinder.find_spec(name, [os.environ["CORE_FOLDER"]])


sys.meta_path.insert(0, CoreFinder)
