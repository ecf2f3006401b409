"""HCCL, played by Gloo. Until this is imported PyTorch has no such back end."""

import sys

import torch.distributed

if "habana_frameworks.torch.core" not in sys.modules:
    raise RuntimeError("import habana_frameworks.torch.core first")

_rank = {}
_init_process_group = torch.distributed.init_process_group


def initialize_distributed_hpu(world_size, rank, local_rank):
    _rank.update(world_size=world_size, rank=rank, card=local_rank)


def _checked(backend, **options):
    if backend != "hccl":
        raise RuntimeError(f"{backend} cannot sum a card's tensors")
    if any(_rank.get(key) != options[key] for key in ("world_size", "rank")):
        raise RuntimeError("initialize_distributed_hpu must pick this worker's card first")
    sys.modules["habana_frameworks.torch.core"].record(f"hccl on card {_rank['card']}")
    _init_process_group("gloo", **options)


torch.distributed.init_process_group = _checked
