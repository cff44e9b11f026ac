"""Sampling a large network: one gradient a step, and a bias that is measured."""
