"""The pool of parent flows, whose steps run on the parent's own machine."""

from bertsmith.pools.base import TEMPLATES, Pool


class Local(Pool):
    name = "local"
    work_pool = "bertsmith-cpu"
    template_file = TEMPLATES / "local.yaml"
    is_local = True
