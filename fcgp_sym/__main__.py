"""``python -m fcgp_sym``."""

from ._cli.main import main

if __name__ == "__main__":
    main()
