"""A checkpoint file: locked by one job, and replaced atomically."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pymc as pm
from filelock import FileLock, Timeout
from xarray import DataTree

from bkm.sampling.run_state import RunState, read_run_state
from bkm.sampling.user_content import UserContent, extract_user_content, merge_user_content
from bkm.storage import FitError, load


class Checkpoint:
    """The file at the resolved `path`. `user_content` is what the user has saved in it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.user_content: UserContent = {}
        self._file_version: tuple[int, ...] | None = None

    def read_state(self, model: pm.Model) -> RunState | None:
        """Return the saved run of `model`, or None if the file does not exist."""
        if (version := self._get_file_version()) is None:
            return None
        if self.path.is_dir():
            raise FitError(f"checkpoint={str(self.path)!r} is a directory, not a netCDF file.")
        fit = load(self.path)
        state = read_run_state(model, fit)
        self.user_content, self._file_version = extract_user_content(fit), version
        return state

    def write_fit(
        self, model: pm.Model, state: RunState, fit: DataTree, extra_content: UserContent
    ) -> None:
        """Replace the file by `fit`, whose state is `state`, keeping the user's content.

        `extra_content` is added under the names that the file does not have.
        """
        if self._get_file_version() != self._file_version and (saved := self.read_state(model)):
            self._file_version = None  # a refused file is checked again at the next write
            if saved.iteration_count > state.iteration_count or not saved.is_same_run(state):
                raise FitError(f"checkpoint={str(self.path)!r} now holds another or longer run.")
        fit = merge_user_content(merge_user_content(fit, self.user_content), extra_content)
        # HDF5 crashes the process when a write fails, so it only ever writes to memory.
        content = fit.to_netcdf(engine="h5netcdf")
        partial_path = self.path.with_name(self.path.name + ".partial")
        try:
            with partial_path.open("wb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(self.path, partial_path)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial_path.replace(self.path)
        finally:
            partial_path.unlink(missing_ok=True)
        self._file_version = self._get_file_version()

    def _get_file_version(self) -> tuple[int, ...] | None:
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def lock_checkpoints(
    paths: Sequence[str | os.PathLike | None],
) -> Iterator[list[Checkpoint | None]]:
    """Yield a `Checkpoint` for each path that is not None, with exclusive access to it."""
    resolved = [None if path is None else Path(path).expanduser().resolve() for path in paths]
    with ExitStack() as stack:
        for path in filter(None, resolved):
            if resolved.count(path) > 1:
                raise FitError(
                    f"checkpoint lists {str(path)!r} more than once. Each model needs its own file."
                )
            stack.enter_context(_lock_file(path))
        yield [Checkpoint(path) if path else None for path in resolved]


@contextmanager
def _lock_file(path: Path) -> Iterator[None]:
    """Hold "<path>.lock". The operating system releases it if the process is killed."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The checkpoint's directory {str(path.parent)!r} does not exist.")
    lock_path = path.with_name(path.name + ".lock")
    lock = FileLock(lock_path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise FitError(
            f"checkpoint={str(path)!r} is in use by another sampling call. Wait for that call "
            "to finish, or use another path."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot unlink an open file
            lock_path.unlink()
        lock.release()
