# A recipe: a space with no ranges. This is the one that the project's figures are measured on.
#
#   curriculum-search train multi30k-reference --out model

data:
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr
  vocab_size: 4000

model: {d_model: 128, d_hidden: 256, layers: 2, heads: 4, dropout: 0.0}
training: {batch_tokens: 1024, seed: 1}
teacher: {steps: 3000, beam: 4}

# The paper's curriculum, with its phases in the same proportions.
curriculum:
  ks: [2, 4, 8, 16]
  window: 2
  pacing: linear
  at_steps: 300
  sat_steps: 900
  total_steps: 2400

decoding: {npd: 9, dedup: true}
