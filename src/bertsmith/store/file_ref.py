from bertsmith.store.artifact import FileRef as FileRef  # compat
