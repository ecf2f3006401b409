from bertsmith.steps.publish import champion_overwrite_warnings as champion_replaced  # compat

__all__ = ["champion_replaced"]  # compat
