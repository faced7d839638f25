"""Running a user's family, in plain NumPy, through the same engine as the built-in ones."""
