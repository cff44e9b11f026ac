"""Both papers' figures and the manual's, drawn by the package's own solvers, samplers and plots.

Each module's ``FIGURES`` maps a name to a function of ``quick`` that returns the figure.
"""
