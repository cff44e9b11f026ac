"""The cavity method: the largest channels exactly, and each of the others among Gaussian ones.

The cavity. Let g be one channel's output on the training points, and take the sum of all other
channels to be Gaussian. The channel's weights then follow their prior times ``exp(b.g - g'Dg/2)``.
The fields b and D follow from the mean and the covariance of g, which closes the equations. This is
expectation propagation with identical sites; with D = 0 it is the saddle point of the target shift.
Terms beside the channels that are linear in their own weights join the noise. A linear readout is
integrated out, unless a channel has more than 64 such weights.

The leaders. On real data a few channels often carry most of the target, and no Gaussian can stand
for a kind of channel of which the network holds exactly one. So the 8 largest channels, the
leaders, are treated exactly, as one site, and the cavity serves the others, the bulk. A channel
leads with a probability that grows with its size, and the posterior is conditioned on the number of
leaders. That conditioning is the method's second assumption. There are fewer leaders if a channel
has more than 8 readout weights.

Wide networks. Past 512 channels none leads, and rare channels with a large readout would make most
of the Monte Carlo error. So such particles are drawn too often, and weigh less in every mean.

No bulk. With fewer than 12 channels, all of them would lead. So they would in a deep network, with
a weight that the channels share, and beside a second nonlinear branch of another width. ``solve``
then samples the network, and does not come here.
"""

from ..method import Method
from .run import fit, restore

METHOD = Method("cavity", fit, options=("populations",), restore=restore)
