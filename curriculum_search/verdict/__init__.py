"""Statistical conclusions from a study's runs: the verdict, the ranking and test results."""
