"""The pages of the manual, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# In order of dependency.
PACKAGES = ["mlx-sparse-kernels", "mlx-sparse", "mlx-lattice"]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("packages/*/README.md"), *ROOT.glob("docs/*.md")])


def page_id(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """The lines of its shell blocks, with continued ones joined."""
    return "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
