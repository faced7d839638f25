"""The asv suite. It needs only simulated data."""
