"""Pre- and post-processing of the text that users translate.

A converted model's script holds a copy of these modules, in one namespace. So their names are all
distinct, and they import only each other, the standard library and sentencex.
"""
