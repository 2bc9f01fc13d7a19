"""A reader for each kind of corpus file. docs/corpora.md lists them."""
