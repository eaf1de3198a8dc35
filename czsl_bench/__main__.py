import sys

from czsl_bench.cli import main

if __name__ == "__main__":
    sys.exit(main())
