"""What a study found, for the terminal, for programs and for a browser."""
