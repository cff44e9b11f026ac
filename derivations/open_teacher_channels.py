"""A teacher with several channels: one equation, and one transition, for each singular value."""

import warnings

import fcgp_sym as fc
from fcgp_sym import derive

print(derive.ek_equations(fc.LinearCNN(), teacher_channels=2), end="\n\n")

values = [3, 2, 1]
with warnings.catch_warnings(record=True, action="always") as seen:
    critical = fc.transition.critical_channels(N=60, S=60, n=650, teacher_norm=values)
    solution = fc.ek.solve(fc.LinearCNN(60, 60, 128), n=650, teacher_norm=values)
for value, C, alpha in zip(values, critical, solution.alpha_test, strict=True):
    print(f"singular value {value}: critical C = {C:6.1f}; at C = 128, alpha_test = {alpha:.3f}")
for warning in seen:
    print("Warning:", warning.message)
