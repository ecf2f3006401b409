from bertsmith.inference.lookup import resolve_checkpoint  # compat

checkpoint_behind = resolve_checkpoint  # compat
