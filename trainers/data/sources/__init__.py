"""What a model reads: tokens of text, or vectors, of a picture or of speech. No torch.

Either way, a corpus and a translator hold a source as a list of ids. Only its `Source` knows what
they stand for.
"""
