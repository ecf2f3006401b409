"""Package this installation into a pool's image."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import distribution, version
from pathlib import Path
from zipfile import ZipInfo

from packaging.requirements import InvalidRequirement, Requirement
from wheel.wheelfile import WheelFile  # type: ignore[import-untyped]

from bertsmith.errors import BertsmithError, InputError
from bertsmith.pools.base import SCAFFOLD
from bertsmith.store.digests import digest_of_files, digest_of_values, hash_folder

# The two frameworks need different major versions of CUDA, whose libraries have the same paths.
NVIDIA_IMAGES: Mapping[str, str] = {"image": "tensorflow", "torch_image": "torch"}
_WHEEL = "Wheel-Version: 1.0\nGenerator: bertsmith\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_context(folder: Path, name: str, extra: Sequence[str], build_args: Sequence[str]) -> str:
    """Fill a build context, and return a tag that changes whenever its content does."""
    folder.mkdir()
    shutil.copyfile(SCAFFOLD / f"infra/docker/{name}.Dockerfile", folder / "Dockerfile")
    pins = (SCAFFOLD / f"infra/docker/requirements/{name}.txt").read_text().splitlines()
    for file, lines in {
        "requirements.txt": [line for line in pins if not line.startswith("tensorrt")],
        "tensorrt.txt": [line for line in pins if line.startswith("tensorrt")],
        "added.txt": list(_extra_requirements(extra)),
    }.items():
        (folder / file).write_text("".join(f"{line}\n" for line in lines))
    _write_wheel(folder / f"bertsmith-{version('bertsmith')}-py3-none-any.whl")
    release = re.sub(r"[^\w.]", "-", version("bertsmith"))
    digest = digest_of_values([digest_of_files(hash_folder(folder)), sorted(build_args)])
    return f"{release}-{name}-{digest[:12]}"


def dockerfile_name(image: str) -> str | None:
    """The Dockerfile's name, if the tag is one that `write_context` gives."""
    match = re.search(r":[\w.-]+-(cpu|tensorflow|torch|gaudi)-[0-9a-f]{12}(@.*)?$", image)
    return match[1] if match else None


def replace_tag(image: str, tag: str) -> str:
    """Nodes keep an image that they have pulled, so new content always gets a new tag."""
    return f"{re.sub(r'(:[^/:@]+)?(@.*)?$', '', image, count=1)}:{tag}"


def build_commands(
    folder: Path, image: str, build_args: Sequence[str], require_builder: bool
) -> list[list[str]]:
    program = next(filter(shutil.which, ["docker", "podman", "buildah"]), None)
    if require_builder and not program:
        raise InputError(
            "--build needs docker, podman or buildah. Install one, or add --dry-run to get the "
            "build context and build it elsewhere."
        )
    program, flags = program or "docker", [f"--build-arg={each}" for each in build_args]
    build = [program, "build", "--platform", "linux/amd64", "--tag", image, *flags, str(folder)]
    return [build, [program, "push", image]]


def run_commands(commands: Sequence[list[str]]) -> None:
    for command in commands:
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            raise BertsmithError(
                f"`{' '.join(command[:2])}` failed, as it says above. Nothing was deployed."
            )


def _extra_requirements(extra: Sequence[str]) -> Iterator[str]:
    for item in extra:
        if item.endswith((".txt", ".in")) and not os.path.isfile(item):
            raise InputError(f"--requirement: there is no file at {item}. Check the path.")
        lines = Path(item).read_text().splitlines() if os.path.isfile(item) else [item]
        for line in filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)):
            try:
                yield str(Requirement(line))
            except InvalidRequirement:
                raise InputError(
                    f"--requirement: {line!r} is neither a file nor a requirement such as "
                    "sentencepiece>=0.2."
                ) from None


def _write_wheel(path: Path) -> None:
    """From the files that are running, since an installed wheel has no project to build."""
    package, installed = SCAFFOLD.parent, distribution("bertsmith")
    files = {
        Path(folder, name).relative_to(package.parent).as_posix(): Path(folder, name).read_bytes()
        for folder, _, names in os.walk(package, followlinks=True)
        for name in names
        # A checkout's infra/ may hold OpenTofu's state and variables, with secrets in them.
        if not re.search(r"\.pyc$|\.terraform|\.tfstate|\.tfvars", f"{folder}/{name}")
    }
    info = f"bertsmith-{installed.version}.dist-info"
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    for name in ("METADATA", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    with _ReproducibleWheel(path, "w") as wheel:
        for name, data in sorted(files.items()):
            wheel.writestr(name, data)


class _ReproducibleWheel(WheelFile):  # type: ignore[misc]
    def writestr(self, name: str, data: bytes | str) -> None:
        super().writestr(ZipInfo(name), data)  # undated, so that the tag follows the content
