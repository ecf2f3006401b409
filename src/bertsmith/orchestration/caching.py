from bertsmith.orchestration.decorators import cached_task as cached_task  # compat
