from bertsmith.metrics.intervals import MIN_GROUPS as MIN_GROUPS  # compat
from bertsmith.metrics.intervals import MIN_ROWS as MIN_ROWS  # compat
