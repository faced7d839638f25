"""The distributions that model a group of columns, and the base class for writing one."""

from fastem.families.base import Family as Family
from fastem.families.binomial import Binomial as Binomial
from fastem.families.categorical.family import Categorical as Categorical
from fastem.families.gaussian.family import Gaussian as Gaussian
from fastem.families.multinomial import Multinomial as Multinomial
from fastem.families.negative_binomial import NegativeBinomial as NegativeBinomial
from fastem.families.poisson import Poisson as Poisson
