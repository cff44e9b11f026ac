"""One method a file, behind one interface, and the one ``Posterior``."""
