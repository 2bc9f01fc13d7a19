"""What a study's runs show: leads, a comparison's ranking, a search's verdict, test results."""
