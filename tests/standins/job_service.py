"""Vertex AI's JobService on loopback: checks a job by Google's rules, then runs its replicas.

Run as a script with a port, it is Prefect's real Vertex worker, pointed at that port.
"""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
from google.cloud.aiplatform_v1 import types
from google.protobuf.empty_pb2 import Empty

from servers import free_port
from standins.kubelet import container_environment, kill

FAMILIES = {
    "NVIDIA_TESLA_T4": ("n1-", (1, 2, 4)),
    "NVIDIA_TESLA_V100": ("n1-", (1, 2, 4, 8)),
    "NVIDIA_L4": ("g2-standard-", (1, 2, 4, 8)),
    "NVIDIA_TESLA_A100": ("a2-", (1, 2, 4, 8, 16)),
    "NVIDIA_A100_80GB": ("a2-ultragpu-", (1, 2, 4, 8)),
    "NVIDIA_H100_80GB": ("a3-highgpu-", (1, 2, 4, 8)),
}


def broken_rules(parent, job):
    spec, pools = job.job_spec, job.job_spec.worker_pool_specs
    rules = {
        "parent": re.fullmatch(r"projects/[\w-]+/locations/[a-z]+-[a-z]+\d+", parent),
        "display_name": 0 < len(job.display_name) <= 128,
        "labels": all(re.fullmatch(r"[a-z0-9_-]{0,64}", x) for p in job.labels.items() for x in p),
        "one primary replica": 1 <= len(pools) <= 4 and pools[0].replica_count == 1,
        "service_account": "@" in spec.service_account,
        "timeout": 0 < spec.scheduling.timeout.total_seconds() <= 7 * 86400,
        "tensorboard needs an output directory": not spec.tensorboard
        or spec.base_output_directory.output_uri_prefix.startswith("gs://"),
    }
    for number, pool in enumerate(pools):
        machine, container = pool.machine_spec, pool.container_spec
        prefix, counts = FAMILIES.get(machine.accelerator_type.name, (("n1-", "n2-", "e2-"), (0,)))
        rules |= {
            f"pool {number}: replicas": pool.replica_count > 0,
            f"pool {number}: machine": machine.machine_type.startswith(prefix)
            and machine.accelerator_count in counts,
            f"pool {number}: disk": pool.disk_spec.boot_disk_size_gb >= 100,
            f"pool {number}: image": container.image_uri,
            f"pool {number}: env": all(
                re.fullmatch(r"[A-Za-z_]\w*", each.name) and each.value for each in container.env
            ),
        }
    return [rule for rule, holds in rules.items() if not holds]


class JobService:
    def __init__(self, folder, images):
        self.folder, self.images = folder, images
        self.jobs, self.replicas, self.refusal = {}, {}, None
        calls = {
            "CreateCustomJob": (self._create, types.CreateCustomJobRequest, types.CustomJob),
            "GetCustomJob": (self._get, types.GetCustomJobRequest, types.CustomJob),
            "CancelCustomJob": (self._cancel, types.CancelCustomJobRequest, None),
        }
        handlers = {
            name: grpc.unary_unary_rpc_method_handler(
                call, request.deserialize, reply.serialize if reply else Empty.SerializeToString
            )
            for name, (call, request, reply) in calls.items()
        }
        service = grpc.method_handlers_generic_handler(
            "google.cloud.aiplatform.v1.JobService", handlers
        )
        self._server = grpc.server(ThreadPoolExecutor(1), [service])
        self.port = self._server.add_insecure_port("127.0.0.1:0")

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
        for name in self.jobs:
            self._end(name, "JOB_STATE_CANCELLED")

    def _create(self, request, context):
        job = request.custom_job
        if self.refusal:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, self.refusal)
        if broken := broken_rules(request.parent, job):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, ", ".join(broken))
        job.name, job.state = f"{request.parent}/customJobs/{len(self.jobs)}", "JOB_STATE_RUNNING"
        pools = {f"workerpool{n}": pool for n, pool in enumerate(job.job_spec.worker_pool_specs)}
        cluster = {
            role: [f"127.0.0.1:{free_port()}" for _ in range(pool.replica_count)]
            for role, pool in pools.items()
        }
        self.replicas[job.name] = [
            self._start(job, pool.container_spec, cluster, {"type": role, "index": index})
            for role, pool in pools.items()
            for index in range(pool.replica_count)
        ]
        self.jobs[job.name] = job
        return job

    def _start(self, job, container, cluster, task):
        home = self.folder / f"{len(self.jobs)}-{task['type']}-{task['index']}"
        home.mkdir(parents=True)
        env = container_environment(home, self.images[container.image_uri])
        env |= {each.name: each.value for each in container.env}
        env["CLUSTER_SPEC"] = json.dumps({"cluster": cluster, "task": task})
        if outputs := job.job_spec.base_output_directory.output_uri_prefix:
            env["AIP_TENSORBOARD_LOG_DIR"] = f"{outputs}/logs/"
        with (home / "log").open("wb") as log:
            command = [*container.command, *container.args]
            return psutil.Popen(command, env=env, cwd=home, stdout=log, stderr=subprocess.STDOUT)

    def _get(self, request, _):
        job, statuses = self.jobs[request.name], [x.poll() for x in self.replicas[request.name]]
        if job.state.name == "JOB_STATE_RUNNING" and (any(statuses) or statuses[0] == 0):
            self._end(job.name, "JOB_STATE_FAILED" if any(statuses) else "JOB_STATE_SUCCEEDED")
        return job

    def _cancel(self, request, _):
        self._end(request.name, "JOB_STATE_CANCELLED")
        return Empty()

    def _end(self, name, state):
        self.jobs[name].state = state
        for process in self.replicas[name]:
            kill(process)


def run_worker(port):
    import google.auth
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.aiplatform_v1.services.job_service import JobServiceAsyncClient, transports
    from prefect.cli import app
    from prefect_gcp import GcpCredentials

    def client(*_, **__):
        channel = grpc.aio.insecure_channel(f"127.0.0.1:{port}")
        transport = transports.JobServiceGrpcAsyncIOTransport(channel=channel)
        return JobServiceAsyncClient(transport=transport)

    google.auth.default = lambda *_, **__: (AnonymousCredentials(), "the-workers-project")
    GcpCredentials.get_job_service_async_client = client
    sys.argv[1:] = ["worker", "start", "--pool", "bertsmith-vertex", "--install-policy", "never"]
    app()


if __name__ == "__main__":
    run_worker(sys.argv[1])
