"""The public classes: arguments in, attributes out, and no maths."""
