"""Reports of a study's results: in the terminal, and as JSON, CSV, HTML and LaTeX."""
