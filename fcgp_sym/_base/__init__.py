"""Errors, argument checks, progress and printing."""
