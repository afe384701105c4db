"""One load: shape the rows, match their columns with the table's, and publish them."""
