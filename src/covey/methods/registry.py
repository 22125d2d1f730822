"""The methods, in the order in which they run. To add one, write its Method and list it here."""

from covey.methods.laplace.methods import SQP, VBAYES
from covey.methods.mcmc.method import MCMC

METHODS = {method.name: method for method in (VBAYES, SQP, MCMC)}
