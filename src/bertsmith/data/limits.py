"""Far above any real data set. Past them a file is refused before it fills the memory."""

# The longest novels have about 10 million characters.
FIELD_CHARACTERS = 20_000_000
# As in Excel.
COLUMNS = 16_384
LABELS = 50_000
NESTING = 100
WORKBOOK_CELLS = 50_000_000
# Text packs to a tenth or so. An archive may grow by this factor, or to that size.
EXPANSION = 100
EXPANDED_BYTES = 256 * 2**20
