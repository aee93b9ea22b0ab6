"""Times each kernel with no search, beside Helion's default config and torch.compile.

A ratio is the faster peer's time over ours, so above 1 means that torch-tile is faster.
"""

import os

os.environ["TILE_FALLBACK"] = "error"

from .run import main

raise SystemExit(main())
