"""The spiked Marchenko-Pastur law, and the spectrum that it predicts for a trained linear CNN."""

import fcgp_sym as fc
from fcgp_sym import derive

print(derive.spiked_spectrum(), end="\n\n")
for C in (64, 512, 2048):
    law = fc.transition.spectrum(fc.LinearCNN(60, 60, C), n=650, teacher_norm=3)
    print(
        f"C = {C:4}: Q = {law.Q:5.2f}, bulk up to {law.edges[1]:.2f}, "
        f"largest eigenvalue {law.outlier:5.2f}, overlap with the teacher {law.overlap:.2f}"
    )
