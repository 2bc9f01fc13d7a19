"""What a search maximises, on detokenised text against the untouched reference.

Importing this loads neither sacreBLEU nor NumPy.
"""

from trainers.metrics.base import Metric
from trainers.metrics.bleu import BLEU
from trainers.metrics.chrf import ChrF

METRICS: dict[str, type[Metric]] = {metric.name: metric for metric in (BLEU, ChrF)}
