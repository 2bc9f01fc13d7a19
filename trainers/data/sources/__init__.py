"""Model inputs: tokens of text, or vectors of a picture or of speech.

A corpus and a translator hold either kind as lists of ids, which the `Source` turns into a
`SourceBatch`. Importing these modules loads no torch.
"""
