"""Far above any real data set. Past them a file is refused before it fills the memory."""

# The longest novels have about 10 million characters.
FIELD_CHARACTERS = 20_000_000
