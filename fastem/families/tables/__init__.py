"""Families whose log density sums table entries, and which so need no kernel of their own."""
