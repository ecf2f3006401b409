"""Package this installation into a pool's image."""

import base64
import hashlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator, Sequence
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from bertsmith.errors import BertsmithError, InputError
from bertsmith.pools.kinds import SCAFFOLD
from bertsmith.store.digests import describe_folder, digest_of_files

_EXTRAS = {"cpu": ["mlflow"], "cuda": ["cuda", "torch"], "gaudi": [""]}
# Intel's image has a PyTorch of its own, and Gaudi runs no TensorFlow.
_NOT_ON_GAUDI = ("tensorflow", "torch")
_WHEEL = "Wheel-Version: 1.0\nGenerator: bertsmith\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_context(folder: Path, image: str, extra: Sequence[str]) -> str:
    """Fill a build context, and return a tag that changes whenever its content does."""
    shutil.copyfile(SCAFFOLD / f"infra/docker/{image}.Dockerfile", folder / "Dockerfile")
    lines = [*_requirements(image), *_extra_requirements(extra)]
    (folder / "requirements.txt").write_text("\n".join(lines) + "\n")
    _write_wheel(folder / f"bertsmith-{version('bertsmith')}-py3-none-any.whl")
    release = re.sub(r"[^\w.]", "-", version("bertsmith"))
    return f"{release}-{image}-{digest_of_files(describe_folder(folder))[:12]}"


def retagged(image: str, tag: str) -> str:
    """Nodes keep an image that they have pulled, so new content always gets a new tag."""
    return f"{re.sub(r'(:[^/:@]+)?(@.*)?$', '', image, count=1)}:{tag}"


def build_commands(folder: Path, image: str, must_exist: bool) -> list[list[str]]:
    program = next(filter(shutil.which, ["docker", "podman"]), None)
    if must_exist and not program:
        raise InputError(
            "--build needs docker or podman. Install one, or add --dry-run to get the build "
            "context and build it elsewhere."
        )
    program = program or "docker"
    build = [program, "build", "--platform", "linux/amd64", "--tag", image, str(folder)]
    return [build, [program, "push", image]]


def run_commands(commands: Sequence[list[str]]) -> None:
    for command in commands:
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            raise BertsmithError(
                f"`{' '.join(command[:2])}` failed, as it says above. Nothing was deployed."
            )


def _requirements(image: str) -> Iterator[str]:
    """The direct ones, at the versions that are installed here."""
    for line in distribution("bertsmith").requires or ():
        wanted = Requirement(line)
        cases = ({"extra": extra, "sys_platform": "linux"} for extra in _EXTRAS[image])
        if wanted.marker and not any(map(wanted.marker.evaluate, cases)):
            continue
        if image == "gaudi" and wanted.name in _NOT_ON_GAUDI:
            continue
        try:
            versions = f"=={version(wanted.name).partition('+')[0]}"
        except PackageNotFoundError:
            versions = str(wanted.specifier)
        extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
        yield f"{wanted.name}{extras}{versions}"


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
    record = [f"{name},sha256={_hash(data)},{len(data)}" for name, data in sorted(files.items())]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in sorted(files.items()):
            wheel.writestr(zipfile.ZipInfo(name), data)  # undated, so the tag follows the content


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
