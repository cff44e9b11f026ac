"""Draws of a large network, stored in a few bits a weight."""
