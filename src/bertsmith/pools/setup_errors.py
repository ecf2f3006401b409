from bertsmith.pools.placement import collect_setup_errors as collect_setup_errors  # compat
