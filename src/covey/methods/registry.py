"""The methods, in the order in which they run. To add one, write its Method and list it here."""

from covey.methods.emulator.method import EMULATOR
from covey.methods.laplace.methods import SQP, VBAYES
from covey.methods.mcmc.method import MCMC
from covey.methods.prior.method import PRIOR

METHODS = {method.name: method for method in (PRIOR, VBAYES, SQP, EMULATOR, MCMC)}
