"""Self-consistent channels, for narrow networks of degree two."""

from ..method import Method
from .result import fit, restore

METHOD = Method("self-consistent", fit, restore=restore)
