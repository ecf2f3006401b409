"""Buildah and Podman with storage of their own, on a base image that is made here."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from conftest import require
from runs import command

BASE = "localhost/base"
REPOSITORY = "localhost/bertsmith"
_BUNDLE = "etc/ssl/certs/ca-certificates.crt"


def run(*arguments):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.strip()


class Containers:
    def __init__(self, folder):
        for name in ("buildah", "podman", "runc", "debootstrap"):
            require(shutil.which(name), f"{name} is not installed: it is a Debian package")
        require(os.geteuid() == 0, "debootstrap needs root")
        self.folder = folder
        storage = ["--root", f"{folder}/storage", "--runroot", f"{folder}/run"]
        self.buildah, self.podman = ["buildah", *storage], ["podman", *storage, "--runtime=runc"]

    def make_base(self):
        """Debian with Python. It trusts this machine's certificates, as a mirror may need."""
        if BASE in run(*self.buildah, "images"):
            return
        root = self.folder / "base"
        packages = "--include=python3,python3-venv,ca-certificates"
        run("debootstrap", "--variant=minbase", packages, "bookworm", root)
        shutil.copyfile(f"/{_BUNDLE}", root / _BUNDLE)
        (root / "etc/pip.conf").write_text(f"[global]\ncert = /{_BUNDLE}\ntimeout = 180\n")
        container = run(*self.buildah, "from", "scratch")
        run(*self.buildah, "add", container, root, "/")
        run(*self.buildah, "config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
        run(*self.buildah, "commit", "--rm", container, BASE)
        shutil.rmtree(root)

    def build(self, pool):
        """What `deploy --build` would, by the setting that names each image."""
        flags = [f"--var=image={REPOSITORY}", "--build", "--dry-run", "--json"]
        flags += [f"--build-arg=BASE_IMAGE={BASE}", "--build-arg=TENSORRT=0"]
        planned = json.loads(command("deploy", "--pool", pool, *flags).stdout)["build"]
        return self._run_builds(planned)

    def build_serving(self):
        flags = [f"--build-arg=BASE_IMAGE={BASE}", "--dry-run", "--json"]
        planned = json.loads(command("serving-image", REPOSITORY, *flags).stdout)
        return self._run_builds(planned)["image"]

    def _run_builds(self, planned):
        for _, verb, *arguments in planned.pop("commands"):
            if verb == "build":
                options = ["--isolation=chroot", "--layers", "--pull-never"]
                run(*self.buildah, "build", *options, *arguments)
                shutil.rmtree(Path(arguments[-1]))
        return planned

    def command(self, *options):
        # Podman's own limits are above those that some machines allow.
        limits = ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
        return [*self.podman, "run", "--rm", "--pull=never", *limits, *map(str, options)]

    def remove_containers(self):
        run(*self.podman, "rm", "--all", "--force", "--time=0")
