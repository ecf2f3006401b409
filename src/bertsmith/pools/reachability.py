from bertsmith.pools.validation import check_remote_parent as check_remote_parent  # compat
from bertsmith.pools.validation import parent_runs_here as parent_runs_here  # compat
from bertsmith.pools.validation import with_absolute_paths as with_absolute_paths  # compat
