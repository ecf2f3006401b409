"""This machine's index in a cluster, from the variables that Kubernetes or Vertex AI set."""

import json
import os
import socket
from dataclasses import dataclass

from bertsmith.errors import InputError

DEFAULT_PORT = 29400
# In the order of their ranks. Later pools are parameter servers and evaluators, which we don't use.
_VERTEX_ROLES = ("workerpool0", "workerpool1", "chief", "master", "worker")


@dataclass(frozen=True)
class Cluster:
    index: int
    machines: int
    # Where machine 0 listens for the others.
    host: str
    port: int


def find_cluster(workers: int) -> Cluster | None:
    """None when the workers are all on this machine."""
    cluster = _from_vertex() or _from_indexed_job(workers)
    if cluster and not cluster.index < cluster.machines == workers:
        count = max(cluster.machines, cluster.index + 1)
        raise InputError(
            f"compute.workers is {workers}, but this job has {count} machines or more. "
            "Make the two agree."
        )
    return cluster


def _from_vertex() -> Cluster | None:
    for variable in ("CLUSTER_SPEC", "TF_CONFIG"):
        if not os.environ.get(variable):
            continue
        try:
            spec = json.loads(os.environ[variable])
            hosts = spec.get("cluster", {})
            nodes = [(role, n) for role in _VERTEX_ROLES for n in range(len(hosts.get(role, ())))]
            if len(nodes) < 2:
                continue
            index = nodes.index((spec["task"]["type"], int(spec["task"]["index"])))
            return Cluster(index, len(nodes), *_parse_address(hosts[nodes[0][0]][0]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{variable} does not list this machine among the training workers "
                f"({error!r}). Correct it, or unset it."
            ) from error
    return None


def _from_indexed_job(workers: int) -> Cluster | None:
    index = os.environ.get("JOB_COMPLETION_INDEX", "")
    if workers == 1 or not index.isdecimal():
        return None
    first = os.environ.get("BERTSMITH_FIRST_WORKER")
    if not first:
        # A pod is JOB-INDEX.SERVICE.NAMESPACE…, when its subdomain names a headless service.
        pod, _, domain = socket.getfqdn().partition(".")
        if not domain or not pod.endswith(f"-{index}"):
            raise InputError(
                "This pod of an Indexed Job cannot work out the first pod's name. Set the pods' "
                "`subdomain` to a headless Service, or BERTSMITH_FIRST_WORKER to HOST[:PORT]."
            )
        first = f"{pod.removesuffix(index)}0.{domain}"
    try:
        return Cluster(int(index), workers, *_parse_address(first))
    except ValueError:
        raise InputError(f"BERTSMITH_FIRST_WORKER should be HOST[:PORT], not {first!r}.") from None


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.partition(":")
    return host, int(port or DEFAULT_PORT)
