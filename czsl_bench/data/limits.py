"""How large an input may be. Each limit is far above what the benchmarks need."""

from czsl_bench.errors import DataError, ResourceError

MAX_PIXELS = 80_000_000  # of one image
MAX_NAMES = 5_000  # attributes, and objects; C-GQA has 413 and 674
MAX_OPEN_PAIRS = 10_000_000  # attributes × objects, in the open world; C-GQA has 278,362
MAX_COLUMNS = 1_000  # of a workbook, and different keys in a JSON table
MAX_FILE_BYTES = 256 * 2**20  # of a table or of metadata, unpacked
MAX_PAIR_LIST_BYTES = 32 * 2**20  # C-GQA's whole open world takes 4 MiB
MAX_PNG_NOTE_BYTES = 64 * 2**20  # of a colour profile or a text in a PNG
MAX_ARCHIVE_BYTES = 64 * 2**30  # packed or unpacked
MAX_ARCHIVE_FILES = 1_000_000
MAX_EXPANSION = 100  # unpacked over packed; photos give 1 and text about 3
ALWAYS_UNPACKED = 64 * 2**20  # below this, any expansion is harmless


def check_vocabulary(num_attrs: int, num_objs: int, source: object) -> None:
    """Refuse a vocabulary that is too large for any run."""
    if max(num_attrs, num_objs) > MAX_NAMES:
        raise DataError(
            f"{source} has {num_attrs:,} attributes and {num_objs:,} objects; the limit is "
            f"{MAX_NAMES:,} of each. Check that these are labels and not ids, or merge rare ones."
        )


def check_open_world(num_attrs: int, num_objs: int, name: str) -> None:
    """Refuse an open world whose pairs would take long even to list."""
    if num_attrs * num_objs > MAX_OPEN_PAIRS:
        raise ResourceError(
            f"The open world of {name} has {num_attrs:,} × {num_objs:,} = {num_attrs * num_objs:,} "
            f"pairs; the limit is {MAX_OPEN_PAIRS:,}. Leave it out (--worlds closed), or merge "
            "rare labels."
        )


def unpacked_limit(packed: int) -> int:
    """Return how many bytes an archive of `packed` bytes may unpack to."""
    return min(max(packed * MAX_EXPANSION, ALWAYS_UNPACKED), MAX_ARCHIVE_BYTES)
