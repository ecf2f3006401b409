from bertsmith.pools.validation import build_job_variables as build_job_variables  # compat
from bertsmith.pools.validation import check_without_a_server as check_without_a_server  # compat
from bertsmith.pools.validation import list_setup_errors as list_setup_errors  # compat
