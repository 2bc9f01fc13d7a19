"""The ready-made spaces. This file lets them be installed with the package."""
