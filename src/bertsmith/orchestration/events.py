from bertsmith.orchestration.reporting import emit_manual_change as emit_manual_change  # compat
