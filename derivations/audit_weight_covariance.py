"""Eq. 17 of Naveh & Ringel beside its derivation, with sampling as the arbiter."""

import fcgp_sym as fc

print(fc.audit.run("17")["17"])
