"""Read people's files into examples, and cut them into splits."""
