"""Reading a saved fit from a netCDF file or a zarr store."""

import json
import os
from pathlib import Path

import xarray as xr
from xarray import DataTree

from bkm.storage.errors import FitError
from bkm.storage.migration import migrate_fit

ZARR_ARRAY_METADATA = ("zarr.json", ".zarray")
ZARR_CODEC_KEYS = ("codecs", "compressor", "filters")


def load(path: str | os.PathLike) -> DataTree:
    """Read a netCDF file or a zarr directory into memory, as a fit in the current format.

    The file is read as it is now, and is left closed. No code from it runs.
    """
    path = Path(path).expanduser()
    try:
        tree = _read_zarr(path) if path.is_dir() else _read_netcdf(path)
    except FileNotFoundError, PermissionError, FitError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise FitError(f"{str(path)!r} is damaged or is not a saved fit: {error}") from error
    return migrate_fit(tree)


def _read_netcdf(path: Path) -> DataTree:
    # Given a path, xarray would reuse any handle that is still open on an earlier file there.
    with path.open("rb") as file:
        return xr.load_datatree(file, engine="h5netcdf")


def _read_zarr(path: Path) -> DataTree:
    if not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
        raise FitError(f"{str(path)!r} is a directory, but not a zarr store.")
    if "zarr" not in xr.backends.list_engines():
        raise FitError(f"{str(path)!r} is a zarr store. Install the package zarr to read it.")
    for name in ZARR_ARRAY_METADATA:
        for file in path.rglob(name, recurse_symlinks=True):
            metadata = json.loads(file.read_bytes())
            if "pickle" in json.dumps([metadata.get(key) for key in ZARR_CODEC_KEYS]):
                raise FitError(f"{str(file)!r} names the pickle codec, which can run code.")
    # Consolidated metadata could name other codecs than the files checked above.
    return xr.load_datatree(path, engine="zarr", consolidated=False)
