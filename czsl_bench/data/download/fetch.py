"""Gets one file from one address, going on from whatever an earlier try left."""

import logging
import shutil
import time
from pathlib import Path

import gdown
import requests
from gdown.exceptions import DownloadError

from czsl_bench.data.limits import MAX_ARCHIVE_BYTES
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import writing_to
from czsl_bench.runtime.progress import progress

log = logging.getLogger("czsl_bench")

PAUSES = (1, 3, 10)  # seconds before each try that follows one that gained nothing
_TIMEOUT = 30
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


def fetch(url: str, folder: Path) -> Path:
    """Return the downloaded file. `folder` is this address's own, and keeps a partial file."""
    target, failures, furthest = folder / "archive", 0, _bytes_in(folder)
    while True:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                _transfer(url, target)
                return target
            except (DownloadError, requests.RequestException) as error:
                reason, lasting = _diagnose(error)
                # gdown has no class of its own for this, and would keep the useless part for ever.
                if "byte range" in str(error):
                    reason = "the server can't resume"
                    shutil.rmtree(folder)
        if (size := _bytes_in(folder)) > furthest:
            failures, furthest = 0, size
        if lasting or failures == len(PAUSES):
            kept = f" The {size:,} bytes so far are kept." if size else ""
            raise DataError(f"{url}: {reason}.{kept}")
        log.warning("%s: %s; trying again.", url, reason)
        time.sleep(PAUSES[failures])
        failures += 1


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
            quiet=True,
            use_cookies=False,
            user_agent="czsl-bench",
            timeout=_TIMEOUT,
            progress=advance,
        )


def _diagnose(error: Exception) -> tuple[str, bool]:
    """Return a failure's cause, and whether another try would meet it again."""
    cause = error if isinstance(error, requests.RequestException) else error.__cause__
    if isinstance(cause, requests.HTTPError) and (answer := cause.response) is not None:
        status = answer.status_code
        return f"the server answered {status} {answer.reason}", status not in _WORTH_RETRYING
    if isinstance(cause, requests.exceptions.SSLError):
        return "its certificate can't be verified", True
    if isinstance(cause, requests.Timeout | requests.ConnectionError):
        return "the server can't be reached", False
    if isinstance(cause, requests.exceptions.ChunkedEncodingError) or "incomplete" in str(error):
        return "the download was cut short", False
    return " ".join(str(error).split()).rstrip("."), isinstance(error, ValueError)


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*"))
