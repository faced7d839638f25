"""CSV and its kin. Arrow parses the rows. Our checks may refuse a file, but never change a row."""
