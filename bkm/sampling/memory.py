"""How much more memory this process may use, under the host's, cgroups' and its own limits."""

import math
import sys
from pathlib import Path

import psutil

CGROUP_MEMBERSHIP, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
CGROUP_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
CGROUP_V2 = ("memory.max", "memory.current", "inactive_file")
"""The files with the limit and the usage, and the key of reclaimable cache in `memory.stat`."""


def get_shared_memory_limit() -> tuple[float, str]:
    """The bytes available to this process and its workers together, and what limits them."""
    return min(
        (psutil.virtual_memory().available, "on this machine"),
        (_get_cgroup_available(), "under the cgroup's memory limit"),
    )


def get_process_memory_limit() -> tuple[float, str]:
    """The bytes available to any one process, and what limits them. Only Linux enforces this."""
    limits = [(math.inf, "")]
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        for name, used in (("RLIMIT_AS", usage.vms), ("RLIMIT_DATA", usage.data)):
            limit, _ = process.rlimit(getattr(psutil, name))
            if limit != psutil.RLIM_INFINITY:
                limits.append((max(limit - used, 0), f"under {name}"))
    return min(limits)


def _get_cgroup_available() -> float:
    """The least unused memory of this process's cgroups and their ancestors."""
    available = math.inf
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        names, relative_path = CGROUP_V1 if controllers else CGROUP_V2, Path(group.lstrip("/"))
        # A container mounts its own cgroup at the root, which is among these ancestors.
        for path in (relative_path, *relative_path.parents):
            available = min(available, _read_available(CGROUP_ROOT / controllers / path, *names))
    return available


def _read_available(directory: Path, limit_file: str, usage_file: str, cache_key: str) -> float:
    try:
        limit = float((directory / limit_file).read_text().replace("max", "inf"))
        usage = int((directory / usage_file).read_text())
        statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
    except OSError:  # the cgroup has no memory controller, or is not visible from here
        return math.inf
    return max(limit - usage + int(statistics.get(cache_key, 0)), 0)
