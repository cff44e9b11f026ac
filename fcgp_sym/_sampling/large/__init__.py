"""Sampling a large network: one gradient a step, and draws that are stored in a few bits."""
