from bertsmith.runtime.environment import disable_telemetry as disable_telemetry  # compat
