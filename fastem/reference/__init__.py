"""The library's mathematics in plain NumPy: slow, short, and importing nothing else of fastem.

Throughout, `X` is (rows, columns) with NaN for a missing cell, and `r` is (rows, components): each
row's weight times its posterior probability of each component. Start reading at `em.py`.
"""

from .categorical import Categorical
from .counts import Binomial, Multinomial, NegativeBinomial, Poisson
from .em import Mixture, e_step, log_sum_exp, m_step, run_em
from .gaussian import Gaussian
from .mixed import Mixed
from .single import categorical_estimates, gaussian_estimates

__all__ = [
    "Binomial",
    "Categorical",
    "Gaussian",
    "Mixed",
    "Mixture",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "categorical_estimates",
    "e_step",
    "gaussian_estimates",
    "log_sum_exp",
    "m_step",
    "run_em",
]
