"""catalog.toml: the compilers to probe, and the ready-made files to publish."""

from pathlib import Path

import msgspec
import tomlkit

from catalog.base import files
from catalog.base.errors import InputError
from catalog.builders.variants import VARIANTS
from catalog.compilers import install
from catalog.schema import documents
from catalog.schema.versions import COMPILERS, minor_version, natural_key, parse_version


class Compilers(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    builds: list[str]
    variants: list[str] = msgspec.field(default_factory=lambda: ["default"])

    def __post_init__(self) -> None:
        self.name = self.name.strip().lower()
        self.builds = [parse_version(build) for build in self.builds]
        self.variants = [variant.strip().lower() for variant in self.variants]
        if self.name not in COMPILERS:
            raise ValueError(f"{self.name!r} is not one of {', '.join(COMPILERS)}")
        if not self.variants or not set(self.variants) <= set(VARIANTS):
            raise ValueError(f"the variants must be among {', '.join(VARIANTS)}")
        if len(set(map(minor_version, self.builds))) < len(self.builds):
            raise ValueError(f"two builds of {self.name} have the same minor version")


class ReadyMade(msgspec.Struct, forbid_unknown_fields=True):
    """An open-format file describes itself; any other needs `compiler` and `version`."""

    path: str
    compiler: str | None = None
    version: str | None = None
    variant: str | None = None
    format: str | None = None
    description: str | None = None


class Plan(msgspec.Struct, forbid_unknown_fields=True):
    format: int = 1
    compiler: list[Compilers] = []
    file: list[ReadyMade] = []


def read_plan(path: Path) -> Plan:
    plan = documents.read_toml(path, Plan)
    documents.check_format(plan.format, 1, path)
    for file in plan.file:
        file.path = str(path.parent / files.expand_user(file.path.replace("\\", "/")))
    return plan


def new_builds(plan: Plan) -> list[tuple[Compilers, str]]:
    """The last build of each minor version on offer that is newer than all in the plan."""
    found = []
    for group in plan.compiler:
        newest = max((natural_key(minor_version(build)) for build in group.builds), default=())
        offered = {minor_version(build): build for build in install.offered_builds(group.name)}
        found += [(group, build) for minor, build in offered.items() if natural_key(minor) > newest]
    return found


def add_build(path: Path, group: Compilers, build: str) -> None:
    """Add a build to its list in the file, which keeps its comments and layout."""
    document = tomlkit.parse(documents.decode_text(files.read_bytes(path)))
    for table in document.get("compiler", []):
        listed = [parse_version(each) for each in table["builds"]]
        if table["name"].strip().lower() == group.name and listed == group.builds:
            table["builds"].append(build)
            group.builds.append(build)
            files.write_bytes(path, tomlkit.dumps(document).encode())
            return
    raise InputError(f"{path} changed while it was being updated. Run this again.")
