"""The file: a ZIP archive of one JSON document and of raw arrays."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import fcgp_sym as fc

from .._base.checks import fits_in_memory, positive
from .._base.files import writing
from .._networks.network import Network
from .._networks.teacher import Teacher
from ..derive._core.derivation import Derivation
from . import labels
from .values import Reader, Writer

FORMAT, VERSION = "fcgp_sym", 2
_DOCUMENT = "fcgp.json"
_ZIP, _FIRST_NAME = b"PK\x03\x04", slice(30, 30 + len(_DOCUMENT))
_FOREIGN = "it is not a file of fcgp_sym, such as fc.save writes"
# What a damaged document makes the readers raise.
_MALFORMED = (LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError)


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must be a file's name, not {path!r}; it comes after what is saved.")
    return Path(path)


def _with_labels(result: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    classes = result["classes"]
    return result | {"classes": list(map(change, classes))} if isinstance(classes, list) else result


def save(what: Any, path: str | os.PathLike[str]) -> None:
    """Write a network, a teacher, a derivation, a curve, a posterior or a training run to a file.

    - ``what``: the thing to save. A posterior's file holds its training data.
    - ``path``: the file's name, with any ending. Saving over a file keeps its permissions. One that
      is read-only is refused, as is anything but a regular file.

    The file holds data only. The write is atomic: if it fails, a file that was there stays as it
    was. Returns None.

    >>> net = fc.FCN(3, 8, activation="tanh")
    >>> fc.save(net, "net.fcgp")
    >>> fc.load("net.fcgp") == net
    True
    """
    target, writer = _path(path), Writer()
    if isinstance(what, Derivation | Network | Teacher):
        content = writer.value(what)
    elif isinstance(what, fc.Posterior):
        from .._fitting.state import state

        content = {"result": writer.fields(_with_labels(state(what), labels.written))}
    elif isinstance(what, fc.Trained):
        classes = what.classes
        listed = classes is not None and classes.dtype.kind in "OT"
        fields = vars(what) | {"classes": classes.tolist() if listed else classes}  # type: ignore[union-attr]
        content = {"trained": writer.fields(_with_labels(fields, labels.written))}
    elif isinstance(what, fc.Curve):
        from .._curves import state as curves

        content = {"curve": writer.fields(curves.state(what))}
    else:
        raise ValueError(
            "what must be a network, a teacher, a derivation, a curve, or a result of fc.solve, "
            f"fc.sample or fc.train, not a {type(what).__name__}."
        )
    document = {"format": FORMAT, "version": VERSION, "content": content}
    text = json.dumps(document | {"formulas": writer.formulas.rows}, allow_nan=False)

    with writing(target) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(writer.arrays):
            archive.writestr(zipfile.ZipInfo(f"arrays/{number}"), array.view(np.uint8).data)


def load(path: str | os.PathLike[str], *, max_bytes: float = 2**30) -> Any:
    """Return what ``fc.save`` wrote to a file. Nothing in the file is run.

    - ``path``: the file's name.
    - ``max_bytes``: a file that would unpack to more than this is refused before it is unpacked.

    A file that is too large, cut short, damaged, of another program, or of a newer format raises a
    ValueError that says which.

    >>> post = fc.solve(fc.FCN(1, 1000, activation="linear"), [[1]], [2], method="gp")
    >>> fc.save(post, "fit.fcgp")
    >>> fc.load("fit.fcgp").predict([[3]]).round(6)
    array([3.])
    """
    limit = float(positive("max_bytes", max_bytes))
    with _path(path).open("rb") as file:
        start = file.read(_FIRST_NAME.stop)
        ours = _ZIP.startswith(start[:4]) and _DOCUMENT.encode().startswith(start[_FIRST_NAME])
        try:
            with zipfile.ZipFile(file) as archive:
                return _content(archive, limit)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError):
            cause = "it is cut short or damaged; save or copy it again" if ours else _FOREIGN
        except ValueError as error:
            cause = str(error).rstrip(".")
        except _MALFORMED as error:
            cause = f"it is damaged, as its content does not fit the format ({error!r})"
    raise ValueError(f"Cannot load {os.fspath(path)!r}: {cause}.")


def _content(archive: zipfile.ZipFile, limit: float) -> Any:
    if _DOCUMENT not in archive.namelist():
        raise ValueError(_FOREIGN)
    if (size := sum(member.file_size for member in archive.infolist())) > limit:
        raise ValueError(
            f"it unpacks to {size:,} bytes, past the size limit max_bytes={limit:,.0f}; if you "
            "trust it, raise max_bytes"
        )
    fits_in_memory("it", 2 * size / 8, "load it where there is more")

    def read(name: str) -> bytes:
        """No more than the size that was checked, whatever the compressed stream holds."""
        about = archive.getinfo(name)
        if about.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(_FOREIGN)
        with archive.open(about) as member:
            return member.read(about.file_size + 1)

    try:
        document = json.loads(read(_DOCUMENT))
    except (json.JSONDecodeError, UnicodeDecodeError):
        raise ValueError(f"it is damaged, as its {_DOCUMENT} is not JSON") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(_FOREIGN)
    if (version := document["version"]) > VERSION:
        raise ValueError(
            f"its format has version {version}, which is newer than the version {VERSION} that "
            "this release reads; upgrade fcgp_sym"
        )
    reader = Reader(document["formulas"], lambda number: bytearray(read(f"arrays/{number}")))
    if "trained" in document["content"]:
        fields = _with_labels(reader.fields(document["content"]["trained"]), labels.read)
        if isinstance(fields["classes"], list):
            fields["classes"] = np.fromiter(fields["classes"], dtype=object)
        return fc.Trained(**fields)
    if "curve" in document["content"]:
        from .._curves import state as curves

        return curves.restore(reader.fields(document["content"]["curve"]))
    if "result" not in document["content"]:
        return reader.value(document["content"])
    from .._fitting.state import restore
    from .migrations import upgraded

    return restore(
        _with_labels(upgraded(reader.fields(document["content"]["result"]), version), labels.read)
    )
