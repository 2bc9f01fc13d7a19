"""From a model and source tokens to target tokens. Results never hold the end token."""
