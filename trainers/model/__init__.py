"""The Transformer that serves every task k, where k is the number of tokens decoded per step."""
