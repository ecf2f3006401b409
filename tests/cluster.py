"""A real Kubernetes control plane on loopback: etcd, the API server, controllers and scheduler."""

import json
import os
import secrets
import shutil
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from conftest import require
from fine_tuning import start_process
from servers import free_port, wait_for

ROOT = Path(__file__).parents[1]
NAMESPACE = "bertsmith"


def find_executable(name):
    found = shutil.which(name, path=f"{ROOT}/.tools/bin{os.pathsep}{os.environ['PATH']}")
    require(found, f"{name} is not installed: run `make tools`")
    return found


class Api(httpx.Client):
    def __init__(self, url, token, folder):
        self.authority = folder / "certs/apiserver.crt"
        context = ssl.create_default_context(cafile=self.authority)
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=url, headers=headers, verify=context, trust_env=False, timeout=60)
        self.folder = folder
        self.admin = self.config("admin", token)

    def config(self, user, token):
        cluster = {"server": str(self.base_url), "certificate-authority": str(self.authority)}
        values = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        path = self.folder / f"{user}.kubeconfig"
        path.write_text(json.dumps(values))
        return path

    def service_account_token(self, account):
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
        return self.post(path, json={"spec": {}}).raise_for_status().json()["status"]["token"]

    def merge(self, path, patch):
        headers = {"Content-Type": "application/merge-patch+json"}
        return self.patch(path, content=json.dumps(patch), headers=headers)

    def items(self, kind):
        group = "apis/apps/v1" if kind in ("deployments", "statefulsets") else "api/v1"
        group = "apis/batch/v1" if kind == "jobs" else group
        return self.get(f"/{group}/namespaces/{NAMESPACE}/{kind}").json()["items"]

    def pod_spec(self, kind, name):
        [found] = [each for each in self.items(kind) if each["metadata"]["name"] == name]
        return found["spec"]["template"]["spec"]

    def bind_store_volume(self, path):
        claim = {"namespace": NAMESPACE, "name": "bertsmith-store"}
        spec = {"capacity": {"storage": "200Gi"}, "accessModes": ["ReadWriteMany"]}
        spec |= {"claimRef": claim, "hostPath": {"path": str(path)}}
        volume = {"metadata": {"name": "shared"}, "spec": spec}
        self.post("/api/v1/persistentvolumes", json=volume).raise_for_status()
        bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        address = f"/api/v1/namespaces/{NAMESPACE}/persistentvolumeclaims/bertsmith-store"
        self.merge(
            address, {"metadata": bound, "spec": {"volumeName": "shared"}}
        ).raise_for_status()

    def add_node(self, name, labels, resources, taint=None):
        spec = {"taints": [{"key": taint, "effect": "NoSchedule"}] if taint else []}
        node = {"metadata": {"name": name, "labels": labels}, "spec": spec}
        self.post("/api/v1/nodes", json=node).raise_for_status()
        offered = {
            "cpu": "96",
            "memory": "900Gi",
            "ephemeral-storage": "900Gi",
            "pods": "50",
        } | resources
        ready = [{"type": "Ready", "status": "True"}]
        status = {"capacity": offered, "allocatable": offered, "conditions": ready}
        self.merge(f"/api/v1/nodes/{name}/status", {"status": status}).raise_for_status()
        self.merge(f"/api/v1/nodes/{name}", {"spec": spec}).raise_for_status()  # now ready

    def helm(self, *arguments):
        command = [find_executable("helm"), *arguments, "--kubeconfig", self.admin]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@contextmanager
def control_plane(folder, controllers=()):
    token, (port, data, peer) = secrets.token_hex(), (free_port() for _ in range(3))
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (folder / "accounts.key").write_bytes(key)
    with ExitStack() as stack:

        def start(name, *flags):
            return stack.enter_context(
                start_process([find_executable(name), *flags], folder / f"{name}.log")
            )

        etcd = f"http://127.0.0.1:{data}"
        start(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
        )
        server = start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--secure-port={port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--cert-dir={folder}/certs",
            f"--token-auth-file={folder}/tokens.csv",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
        )
        server.wait_until((folder / "certs/apiserver.key").exists)
        api = stack.enter_context(Api(f"https://127.0.0.1:{port}", token, folder))

        def ready():
            with suppress(httpx.TransportError):
                return api.get("/readyz").is_success

        wait_for(ready)
        standalone = [f"--kubeconfig={api.admin}", "--leader-elect=false", "--secure-port=0"]
        start("kube-scheduler", *standalone)
        enabled = ",".join(["job", "garbagecollector", "ttl-after-finished", *controllers])
        start("kube-controller-manager", *standalone, f"--controllers={enabled}")
        yield api
