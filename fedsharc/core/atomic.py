"""Files that a reader finds whole or not at all."""

import os
from pathlib import Path
from tempfile import mkstemp


def write_atomically(path: Path, contents: bytes, flush_to_disk: bool = True, mode: int = 0o600) -> None:
    """Without `flush_to_disk`, a power cut may still leave it damaged."""
    descriptor, partial = mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(contents)
            file.flush()
            if flush_to_disk:
                os.fsync(descriptor)
        Path(partial).chmod(mode)
        Path(partial).replace(path)
        if flush_to_disk:
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    finally:
        Path(partial).unlink(missing_ok=True)
