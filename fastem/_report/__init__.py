"""Summaries and plots, made from fitted models' public attributes."""
