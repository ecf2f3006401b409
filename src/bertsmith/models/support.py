from bertsmith.models.config import check_supported as check_supported  # compat
