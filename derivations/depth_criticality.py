"""The edge of chaos of a deep tanh network, and the depth scales on each side of it."""

import fcgp_sym as fc

print(fc.derive.edge_of_chaos("tanh"))
critical = fc.transition.critical_variance("tanh", var_b=0.05)
print("\nvar_b = 0.05\n  var_w  phase           K  correlation  its depth scale")
for var_w in (1, 1.5, critical, 2, 3):
    p = fc.transition.fixed_point("tanh", var_w=var_w, var_b=0.05)
    print(f"{var_w:7.4f}  {p.phase:9} {p.K:7.4f} {p.correlation:12.4f} {p.depth_correlation:16.2f}")
