"""Files on a local disk or an object store, behind one small interface."""

import functools
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa
from pyarrow import fs

from sdnet_core.errors import RemoteStorageError, SDNetError

PathLike = str | os.PathLike[str]


@functools.cache
def _object_store(root: str) -> Any:
    try:
        return fs.FileSystem.from_uri(root)[0]
    except (pa.ArrowException, OSError) as error:
        raise SDNetError(f"Cannot open the storage at {root}: {error}") from None


@dataclass(frozen=True)
class Location:
    """A file or folder, by absolute path or URI, so that it means the same in every process."""

    uri: str

    @classmethod
    def of(cls, path: PathLike) -> Self:
        text = os.fspath(path).removeprefix("file://")
        if "://" not in text:
            return cls(str(Path(text).expanduser().resolve()))
        return cls(text.replace("s3a://", "s3://", 1).rstrip("/"))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @contextmanager
    def access(self, verb: str) -> Iterator[tuple[Any, str]]:
        """The file system and the path within it, with its failures put in the user's terms."""
        try:
            if self.is_local:
                yield fs.LocalFileSystem(), self.uri
            else:
                scheme, _, path = self.uri.partition("://")
                host, _, rest = path.partition("/")
                yield _object_store(f"{scheme}://{host}"), f"/{rest}" if scheme == "hdfs" else path
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else str(error)
            raise (SDNetError if self.is_local else RemoteStorageError)(f"Cannot {verb} {self}: {reason}.") from None

    def _info(self) -> Any:
        with self.access("reach") as (store, path):
            return store.get_file_info(path)

    def exists(self) -> bool:
        return bool(self._info().type != fs.FileType.NotFound)

    def is_file(self) -> bool:
        return bool(self._info().is_file)

    def stamp(self) -> dict[str, tuple[int, int]]:
        """The size and modification time of each file below this folder, by relative path, or of this file."""
        found = [info] if (info := self._info()).is_file else self._list(recursive=True)
        with self.access("list") as (_, path):
            return dict(sorted((i.path[len(path) + 1 :], (i.size, i.mtime_ns)) for i in found if i.is_file))

    def _list(self, *, recursive: bool) -> list[Any]:
        with self.access("list") as (store, path):
            return list(store.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=recursive)))

    def children(self) -> list["Location"]:
        """What a folder holds, by name; nothing if there is no such folder."""
        return [self / name for name in sorted(info.base_name for info in self._list(recursive=False))]

    def file_sizes(self) -> dict[str, int]:
        """The bytes in each file below this folder, by relative path."""
        return {name: size for name, (size, _) in self.stamp().items() if name}

    @contextmanager
    def open(self) -> Iterator[Any]:
        """A seekable Arrow file."""
        with self.access("read") as (store, path), store.open_input_file(path) as file:
            yield file

    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """A file to write. It appears under this name only once it is whole."""
        with self.access("write") as (store, path):
            if not self.is_local:
                with tempfile.NamedTemporaryFile() as spool:
                    yield spool
                    spool.flush()
                    fs.copy_files(spool.name, path, fs.LocalFileSystem(), store)
                return
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            partial = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
            try:
                with partial.open("w+b") as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def write(self, content: bytes) -> None:
        with self.create() as file:
            file.write(content)

    def move_to(self, target: "Location") -> None:
        """Move a file within one file system. An object store copies it, then deletes it."""
        with target.access("write") as (_, to), self.access("move") as (store, path):
            store.move(path, to)

    def delete(self) -> None:
        """Remove a file or a whole folder, if it is there."""
        kind = self._info().type
        with self.access("delete") as (store, path), suppress(FileNotFoundError):
            if kind == fs.FileType.Directory:
                store.delete_dir(path)
            elif kind == fs.FileType.File:
                store.delete_file(path)
