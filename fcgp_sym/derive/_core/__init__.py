"""What every derivation is made of."""
