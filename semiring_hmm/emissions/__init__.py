"""What states emit."""

from .bernoulli import Bernoulli
from .categorical import Categorical
from .counting import Multinomial, Poisson
from .family import Family
from .gamma import Gamma
from .gaussian import Gaussian
from .independent import Independent
from .mixture import GaussianMixture
from .negative_binomial import NegativeBinomial
from .regression import Autoregression, Regression
from .student_t import StudentT
from .von_mises import VonMises

__all__ = [
    "Autoregression",
    "Bernoulli",
    "Categorical",
    "Family",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "Independent",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Regression",
    "StudentT",
    "VonMises",
]
