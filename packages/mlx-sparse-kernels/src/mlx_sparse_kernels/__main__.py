"""The same as `python -m mlx_sparse_kernels.doctor`."""

import sys

from .doctor import main

if __name__ == "__main__":
    sys.exit(main())
