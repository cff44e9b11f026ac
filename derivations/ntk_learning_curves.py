"""Learning curves at large width: 1/m with noise, 1/m^2 without (Adlam & Pennington, Eq. 30)."""

import numpy as np

from fcgp_sym import derive, ntk

print(derive.ntk("learning_curve"), end="\n\n")

for noise in (0.1, 0):
    test = ntk.errors(phi=[1e-4, 1e-5], psi=1e-20, noise=noise).test
    print(f"noise {noise}: the full theory falls as m^{np.log10(test[1] / test[0]):.3f}")
