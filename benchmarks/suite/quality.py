"""The quality suite: whether default fits find the groups that anyone can see."""

from .. import data
from ..quality import PROBLEMS, solved

SEEDS = range(5)


class Problems:
    params, rehearsed = (list(PROBLEMS),), (["likert"],)
    param_names = ("problem",)
    timeout = 900

    def setup(self, name: str) -> None:
        if PROBLEMS[name].real and not data.SHARED.exists():
            raise NotImplementedError  # which asv takes as a skip

    def track_misses(self, name: str) -> int:
        """One more than the seeds that fail, since asv compares by ratio."""
        import fastem

        return 1 + solved(PROBLEMS[name], fastem, SEEDS).count(False)
