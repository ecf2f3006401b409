from bertsmith.data.cells import parse_timestamps as parse_timestamps  # compat
