from bertsmith.components import POOLS

POOLS.register("cpu-hosts", "toy_pool:CpuHosts")
