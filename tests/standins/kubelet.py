"""A kubelet's stand-in: runs each scheduled pod's command as a process of this machine.

Every pod gets a loopback address of its own, which also stands in for its name in the cluster's
DNS, but only if a headless Service would give it that name.
"""

import base64
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil


class Kubelet(threading.Thread):
    def __init__(self, api, folder, images):
        """`images` gives, for each image's name, the environment that stands for its content."""
        super().__init__(daemon=True)
        self.api, self.folder, self.images = api, folder, images
        self.processes, self.seen, self.stopping = {}, [], threading.Event()
        self._addresses, self._terminated_at, self._waiting = {}, {}, {}

    def run(self):
        while not self.stopping.wait(0.3):
            for pod in self.api.get("/api/v1/pods").json()["items"]:
                if pod["spec"].get("nodeName"):
                    self._sync_pod(pod)

    def stop(self):
        self.stopping.set()
        self.join()
        for process in self.processes.values():
            kill(process)

    def address(self, name):
        return self._addresses.setdefault(name, f"127.0.0.{len(self._addresses) + 2}")

    def log_of(self, name):
        return (self.folder / name / "log").read_text()

    def _sync_pod(self, pod):
        meta, spec = pod["metadata"], pod["spec"]
        name, path = meta["name"], f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}"
        process, phase = self.processes.get(name), pod["status"]["phase"]
        if phase in ("Succeeded", "Failed"):
            if meta.get("deletionTimestamp"):
                self.api.delete(path, params={"gracePeriodSeconds": 0})
        elif process is None:
            [container] = spec["containers"]
            self._waiting[name] = [*spec.get("initContainers", ()), container]
            self._start(pod, self._waiting[name].pop(0))
            self.seen.append(pod)
            self.api.merge(f"{path}/status", {"status": {"phase": "Running"}})
        elif process.poll() == 0 and self._waiting[name]:
            self._start(pod, self._waiting[name].pop(0))
        elif process.poll() is not None:
            if spec["restartPolicy"] == "Always" and not meta.get("deletionTimestamp"):
                self._start(pod, spec["containers"][0])
                return
            phase = "Failed" if process.returncode else "Succeeded"
            self.api.merge(f"{path}/status", {"status": {"phase": phase}})
        elif meta.get("deletionTimestamp"):
            if name not in self._terminated_at:
                self._terminated_at[name] = time.monotonic()
                process.terminate()
            elif time.monotonic() - self._terminated_at[name] > meta["deletionGracePeriodSeconds"]:
                kill(process)

    def _start(self, pod, container):
        home = self.folder / pod["metadata"]["name"]
        home.mkdir(parents=True, exist_ok=True)
        own = resolve_env(self.api, pod["metadata"], container)
        for name, value in own.items():
            if re.fullmatch(r"[\w-]+\.[\w-]+", value) and self._has_dns(pod, value.split(".")[1]):
                own[name] = self.address(value)
        command, env = self._launcher(pod, container, own, home)
        with (home / "log").open("ab") as log:
            process = psutil.Popen(command, env=env, cwd=home, stdout=log, stderr=subprocess.STDOUT)
        self.processes[pod["metadata"]["name"]] = process

    def _launcher(self, pod, container, own, home):
        env = container_environment(home, self.images[container["image"]]) | own
        return container.get("command", []) + container.get("args", []), env

    def _has_dns(self, pod, domain):
        meta = pod["metadata"]
        service = self.api.get(f"/api/v1/namespaces/{meta['namespace']}/services/{domain}").json()
        return (
            pod["spec"].get("subdomain") == domain
            and service.get("spec", {}).get("clusterIP") == "None"
            and service["spec"]["selector"].items() <= meta["labels"].items()
        )


def resolve_env(api, meta, container):
    def secret(name):
        found = api.get(f"/api/v1/namespaces/{meta['namespace']}/secrets/{name}").json()
        return {key: base64.b64decode(x).decode() for key, x in found.get("data", {}).items()}

    found = {}
    for source in container.get("envFrom", ()):
        found |= secret(source["secretRef"]["name"])
    for entry in container.get("env", ()):
        source = entry.get("valueFrom", {})
        if reference := source.get("secretKeyRef"):
            values = secret(reference["name"])
            if reference["key"] in values or not reference.get("optional"):
                found[entry["name"]] = values[reference["key"]]
        elif source:
            field = source["fieldRef"]["fieldPath"]
            part, key = re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", field).groups()
            found[entry["name"]] = meta[part][key]
        else:
            text = entry.get("value", "")
            found[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda m: found.get(m[1], m[0]), text)
    return found


def container_environment(home, image):
    """Nothing of the test's Prefect or store settings, but all that keeps it off the network."""
    kept = ("NO_GCE", "GCE_", "OMP_", "DO_NOT_TRACK")
    env = {name: value for name, value in os.environ.items() if name.startswith(kept)}
    path = [*filter(None, [image.get("PATH")]), str(Path(sys.executable).parent), os.defpath]
    return env | image | {"HOME": str(home), "PATH": os.pathsep.join(path)}


def kill(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()
