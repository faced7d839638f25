"""Gaussian columns."""
