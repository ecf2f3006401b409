from bertsmith.orchestration.decorators import flow as flow  # compat
from bertsmith.orchestration.decorators import with_secrets as with_secrets  # compat
