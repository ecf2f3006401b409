"""Read files into tables, choose their columns, and split their rows."""
