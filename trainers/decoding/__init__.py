"""Decoding source tokens into hypotheses. A hypothesis never includes its EOS."""
