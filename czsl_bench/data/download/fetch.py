"""Gets one file from one address, and resumes whatever an earlier try left.

gdown retries and resumes a lost connection. It stops at a busy server and at a refused range, and
reports both alike, so a request for one byte, which urllib3 retries, tells them apart.
"""

import logging
import shutil
from http import HTTPStatus
from pathlib import Path

import gdown
import requests
from gdown.exceptions import DownloadError
from requests.adapters import HTTPAdapter, Retry

from czsl_bench.data.limits import MAX_ARCHIVE_BYTES
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import writing_to
from czsl_bench.runtime.progress import progress

log = logging.getLogger("czsl_bench")

RETRIES = 4  # of one transfer, and of one request to a busy server
_TRANSFERS = 10
_TIMEOUT = 30
_USER_AGENT = "czsl-bench"
_BUSY = (408, 429, 500, 502, 503, 504)


def fetch(url: str, folder: Path) -> Path:
    """Return the downloaded file. `folder` is this address's own, and keeps a partial file."""
    target = folder / "archive"
    with writing_to(folder):
        if target.exists():
            return target
        for _ in range(_TRANSFERS):
            folder.mkdir(parents=True, exist_ok=True)
            size_before = _bytes_in(folder)
            try:
                _transfer(url, target)
                return target
            except (DownloadError, requests.RequestException) as error:
                reason = _reason(error)
                was_refused = _status(error) in _BUSY or "byte range" in str(error)
            if not was_refused and _bytes_in(folder) == size_before:
                break
            log.warning("%s: %s; trying again.", url, reason)
            try:
                if _must_restart(url, _bytes_in(folder)):
                    log.warning("The server can't resume, so the file starts again.")
                    shutil.rmtree(folder)
            except requests.RequestException as error:
                reason = _reason(error)
                break
        size = _bytes_in(folder)
    kept = f" The {size:,} bytes so far are kept in {folder}." if size else ""
    raise DataError(f"{url}: {reason}.{kept}")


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
            retries=RETRIES,
            quiet=True,
            use_cookies=False,
            user_agent=_USER_AGENT,
            timeout=_TIMEOUT,
            progress=advance,
        )


def _must_restart(url: str, offset: int) -> bool:
    """Wait until the server answers, and say whether it refuses to send the file from `offset`."""
    retry = Retry(
        RETRIES,
        status_forcelist=_BUSY,
        backoff_factor=1,
        raise_on_status=False,
        respect_retry_after_header=False,  # which may ask for hours
    )
    headers = {
        "Range": f"bytes={offset}-{offset}",
        "Accept-Encoding": "identity",
        "User-Agent": _USER_AGENT,
    }
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as answer:
            if answer.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return True
            answer.raise_for_status()
            # A web page, such as Google Drive's confirmation, says nothing about the file.
            is_page = answer.headers.get("Content-Type", "").startswith("text/html")
            return offset > 0 and answer.status_code == HTTPStatus.OK and not is_page


def _status(error: Exception) -> int | None:
    answer = error.response if isinstance(error, requests.HTTPError) else None
    return None if answer is None else answer.status_code


def _reason(error: Exception) -> str:
    cause = error if isinstance(error, requests.RequestException) else error.__cause__
    if status := _status(error):
        return f"the server answered {status}"
    if isinstance(cause, requests.exceptions.SSLError):
        return "its certificate can't be verified"
    if "incomplete" in str(error):
        return "the download was cut short"
    if isinstance(cause, requests.Timeout | requests.ConnectionError):
        return "the server can't be reached"
    if "byte range" in str(error):
        return "the server did not resume"
    return " ".join(str(error).split()).rstrip(".")


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*"))
