"""Making a universal lexicon: from word vectors in one space, each source word's mixture."""
