import sys

from crfi_monai.cli import main

if __name__ == "__main__":
    sys.exit(main())
