"""The kubelet's stand-in, with each pod in its real image and confined as its spec asks.

Pods share this machine's loopback. A Service's name stands for the address of its pod.
"""

import os
import shutil

from cluster import NAMESPACE
from standins.kubelet import Kubelet

_OFFLINE = ("NO_GCE", "GCE_", "OMP_WAIT")


class ContainerKubelet(Kubelet):
    def __init__(self, api, folder, containers):
        super().__init__(api, folder, {})
        self.containers = containers

    def stop(self):
        super().stop()
        self.containers.remove_containers()

    def _launcher(self, pod, container, own, home):
        spec = pod["spec"]
        security = spec.get("securityContext", {}) | container.get("securityContext", {})
        options = ["--network=host", "--read-only-tmpfs=false"]
        options += [f"--user={security['runAsUser']}"] if "runAsUser" in security else []
        options += [f"--group-add={security['fsGroup']}"] if "fsGroup" in security else []
        options += ["--read-only"] * security.get("readOnlyRootFilesystem", False)
        if not security.get("allowPrivilegeEscalation", True):
            options.append("--security-opt=no-new-privileges")
        options += [f"--cap-drop={x}" for x in security.get("capabilities", {}).get("drop", ())]

        volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
        for mount in container.get("volumeMounts", ()):
            source = self._source(pod, volumes[mount["name"]], home / mount["name"])
            if "fsGroup" in security:
                os.chown(source, -1, security["fsGroup"])
                os.chmod(source, 0o2775)
            options.append(
                f"--volume={source}:{mount['mountPath']}{':ro' * mount.get('readOnly', 0)}"
            )

        own_address = self.address(pod["metadata"]["name"])
        for service in self.api.items("services"):
            name = service["metadata"]["name"]
            options.append(f"--add-host={name}:{self.address(name)}")
            if service["spec"]["selector"].items() <= pod["metadata"].get("labels", {}).items():
                own_address = self.address(name)
        # All of a pod's interfaces are that one address.
        env = {name: own_address if x == "0.0.0.0" else x for name, x in own.items()}
        env |= {name: x for name, x in os.environ.items() if name.startswith(_OFFLINE)}
        api = self.api.base_url
        env |= {"KUBERNETES_SERVICE_HOST": api.host, "KUBERNETES_SERVICE_PORT": api.port}
        options += [f"--env={name}={value}" for name, value in env.items()]
        command = container.get("command", []) + container.get("args", [])
        return self.containers.command(*options, container["image"], *command), os.environ

    def _source(self, pod, volume, folder):
        if claim := volume.get("persistentVolumeClaim"):
            claims = f"/api/v1/namespaces/{NAMESPACE}/persistentvolumeclaims"
            name = self.api.get(f"{claims}/{claim['claimName']}").json()["spec"]["volumeName"]
            return self.api.get(f"/api/v1/persistentvolumes/{name}").json()["spec"]["hostPath"][
                "path"
            ]
        folder.mkdir(exist_ok=True)
        if "projected" in volume:  # the account's token
            (folder / "token").write_text(
                self.api.service_account_token(pod["spec"]["serviceAccountName"])
            )
            (folder / "namespace").write_text(NAMESPACE)
            shutil.copyfile(self.api.authority, folder / "ca.crt")
        return folder
