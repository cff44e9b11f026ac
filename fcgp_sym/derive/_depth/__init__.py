"""How a kernel and its fluctuations change from layer to layer."""
