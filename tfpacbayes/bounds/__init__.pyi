from .binary_kl import kl_inverse as kl_inverse
from .divergences import gaussian_kl as gaussian_kl
from .macaulay import mcallester as mcallester
from .macaulay import seeger as seeger
from .priors.gaussian_mixture import mixture_kl as mixture_kl
from .theorems.maurer import maurer as maurer
