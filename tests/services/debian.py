"""Debian's builds of the database servers, unpacked into the state folder with the libraries that they need.

Nothing is installed, so this needs no root, starts no system service, and can take a server from a newer release.
"""

import re
import shlex
import shutil
import sys

from tests.services.server import ServiceError, locked, run, state_folder

# Of all that a server depends on, it needs only shared libraries; and not those of PostgreSQL's JIT, which are large.
LIBRARY = re.compile(r"(?!libllvm|libz3|.*perl)z?lib")


def unpacked(release, packages, programs):
    """The root of a tree that holds `packages`, in which each of `programs` (globs) runs on this machine."""
    root = state_folder() / f"{release}-{packages[0]}"
    with locked(root.name):
        if not (root / "complete").exists():
            print(f"Fetching {packages[0]} from Debian {release}", file=sys.stderr)
            shutil.rmtree(root, ignore_errors=True)
            for archive in _download(release, packages, root / "apt"):
                run("dpkg", "--extract", archive, root)
            shutil.rmtree(root / "apt")
            for pattern in programs:
                for program in list(root.glob(pattern)):
                    _use_own_libraries(program, root)
            (root / "complete").touch()
    return root


def _download(release, packages, folder):
    """Run apt as on an empty system, with this machine's mirror, proxy and signing keys."""
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "status").touch()
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (folder / "sources.list").write_text(f"deb [signed-by={keyring}] {_mirror()} {release} main\n")
    settings = {
        "Dir::State": folder,
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
    }
    apt = ["apt-get", *(f"--option={name}={value}" for name, value in settings.items())]
    run(*apt, "update", "--error-on=any")
    plan = run(*apt, "install", "--simulate", "--no-install-recommends", *packages)
    libraries = filter(LIBRARY.match, re.findall(r"^Inst (\S+)", plan, re.MULTILINE))
    run(*apt, "download", *packages, *libraries, cwd=folder)
    return sorted(folder.glob("*.deb"))


def _mirror():
    sources = run("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)")
    found = re.search(r"^(?:bookworm|trixie|stable|oldstable) (\S+)", sources, re.MULTILINE)
    if not found:
        raise ServiceError("apt names no Debian mirror. Set the TABLEFERRY_TEST_* variables: see docs/testing.md.")
    return found[1]


def _use_own_libraries(program, root):
    """Put a script in the program's place, since these programs start one another by path."""
    libraries = sorted([*root.glob("lib/*-linux-gnu"), *root.glob("usr/lib/*-linux-gnu")])
    loader = next(file for folder in libraries for file in folder.glob("ld-linux-*"))
    binary = program.rename(program.with_name(f"{program.name}.bin"))
    words = [loader, "--library-path", ":".join(map(str, libraries)), "--argv0", program, binary]
    program.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    program.chmod(0o755)
