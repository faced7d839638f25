"""What is particular to each kind of column, and the mixture that joins them."""
