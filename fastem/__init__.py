"""Maximum-likelihood and EM estimation for large mixtures."""
