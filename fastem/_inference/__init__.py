"""What can be said about a fitted model: criteria, goodness of fit and standard errors."""
