"""Passes, starts, the EM loop, acceleration and checkpoints, written once for all groups."""
