"""The four methods that make a family."""

from abc import ABC, abstractmethod

from fastem._engine.group import Group
from fastem._types import Array


class Family(ABC):
    """A distribution for a group of columns, in plain NumPy. Pass one in `Mixture(families=...)`.

    The methods are called on some rows at a time, from several threads, for any number k of
    components. `X` is (rows, columns), float64 and read-only, with NaN for a missing cell.
    """

    @abstractmethod
    def log_density(self, X: Array, params: dict[str, Array]) -> Array:
        """Each row's log density in each component, as (rows, k)."""

    @abstractmethod
    def statistics(
        self, X: Array, resp: Array, params: dict[str, Array] | None
    ) -> dict[str, Array]:
        """Sums over the rows, each (k, ...). `resp` is (rows, k), and includes the rows' weights.
        `params` is None at a start."""

    @abstractmethod
    def maximise(self, stats: dict[str, Array], counts: Array) -> dict[str, Array]:
        """The best parameters, each (k, ...). `counts` are the sums of `resp`."""

    @abstractmethod
    def n_parameters(self, k: int, n_columns: int) -> int:
        """How many free parameters k components have in all, leaving out their weights."""

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(settings)})"


# The built-in families have compiled steps instead.
Family.register(Group)  # type: ignore[type-abstract]
