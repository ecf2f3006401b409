"""Size limits, far above any real data set. Past one, a file is refused before it fills memory."""

# The longest novels have about 10 million characters.
MAX_FIELD_CHARS = 20_000_000
# As in Excel.
MAX_COLUMNS = 16_384
MAX_LABELS = 50_000
MAX_NESTING = 100
MAX_WORKBOOK_CELLS = 50_000_000
# Text compresses to about a tenth. An archive may expand by this factor, or up to that size.
MAX_EXPANSION = 100
MAX_EXPANDED_BYTES = 256 * 2**20
# Records with keys of their own may spread to this many cells, or this many for each filled one.
MAX_EMPTY_CELLS = 5_000_000
MAX_SPARSITY = 20
MAX_SLICE_VALUES = 1000
