"""Draw the README's picture: the curves of a finished study, as its report has them.

python -m benchmarks.picture studies/multi30k-wide docs/images/curves.png
"""

import argparse
from pathlib import Path

from curriculum_search.report.figures import render_figures
from curriculum_search.report.findings import Findings
from curriculum_search.study.study import Study

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    options.picture.write_bytes(
        render_figures(Findings(Study.open(options.study)), "png")["curves"]
    )
