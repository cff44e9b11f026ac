"""The mixture of Gaussian processes over the kernel's scale.

Given a number c, a linear fully connected network with one output has the kernel c K. The number is
a product with a factor for each hidden layer: the mean square of as many standard normal numbers as
the layer has units. So the mean, the covariance and the evidence are integrals over c. The first
layer may read any functions of the input, and it and the output may have biases. That makes a
linear CNN with one window, or with pooling, exact as well.

Any other network with a linear readout gets the same mixture over its wide kernel. A layer's factor
then counts the weights that feed one unit above it, and the readout's counts all of its weights. A
layer that a skip connection bypasses has no factor. This leaves out a term of the order of ``u'Ku``
over the width, and ``weight_covariance`` is that of the GP at the mean scale.
"""

from ..method import Method
from .result import Renormalised

METHOD = Method("renormalised", Renormalised)
