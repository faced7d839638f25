"""Tile steps, factorisation and seeding for Gaussian columns."""
