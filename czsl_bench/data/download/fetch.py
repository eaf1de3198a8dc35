"""Gets one file from one address. gdown retries a lost connection, and resumes a partial file."""

from pathlib import Path

import gdown
import requests
from gdown.exceptions import DownloadError

from czsl_bench.data.limits import MAX_ARCHIVE_BYTES
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import writing_to
from czsl_bench.runtime.progress import progress

_RETRIES = 4
_TIMEOUT = 30  # seconds


def fetch(url: str, folder: Path) -> Path:
    """Return the downloaded file. `folder` is this address's own, and keeps a partial file."""
    target = folder / "archive"
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            if not target.exists():
                _transfer(url, target)
        except (DownloadError, requests.RequestException) as error:
            message = f"{url}: {' '.join(str(error).split()).rstrip('.')}."
            for partial in folder.iterdir():
                message += (
                    f" The {partial.stat().st_size:,} bytes so far are kept in {partial}; "
                    "delete that file if the server can't resume."
                )
            raise DataError(message) from error
    return target


def _transfer(url: str, target: Path) -> None:
    with progress("Downloading", 0, "B") as bar:
        bar.unit_scale = True

        def advance(done: int, total: int | None) -> None:
            if max(done, total or 0) > MAX_ARCHIVE_BYTES:
                raise DataError(f"{url} is over the limit of {MAX_ARCHIVE_BYTES // 2**30} GiB.")
            bar.total = total
            bar.update(done - bar.n)

        gdown.download(
            url,
            str(target),
            resume=True,
            retries=_RETRIES,
            quiet=True,
            use_cookies=False,
            user_agent="czsl-bench",
            timeout=_TIMEOUT,
            progress=advance,
        )
