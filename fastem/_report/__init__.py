"""Summaries and plots of fitted models."""
