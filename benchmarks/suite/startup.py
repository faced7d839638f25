"""New processes. asv times the first string of each pair, after running the second."""

import subprocess
import sys

from ..cases import FIRST_ROWS, first_fit

EMPTY_CACHE = """
import os, tempfile
cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name
"""


class Import:
    def timeraw_import(self) -> tuple[str, str]:
        return "import fastem", ""


class FirstFit:
    params = (list(FIRST_ROWS),)
    param_names = ("estimator",)
    timeout = 600

    def setup(self, estimator: str) -> None:
        subprocess.run([sys.executable, "-c", first_fit(estimator)], check=True)

    def timeraw_warm(self, estimator: str) -> tuple[str, str]:
        return first_fit(estimator), ""


class Compilation:
    params = (list(FIRST_ROWS),)
    param_names = ("estimator",)
    timeout = 600
    repeat, rounds, warmup_time = 1, 2, 0

    def timeraw_cold(self, estimator: str) -> tuple[str, str]:
        return first_fit(estimator), EMPTY_CACHE
