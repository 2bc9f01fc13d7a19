# Multi30k De→En (Elliott et al. 2016), sized for a laptop: a trial takes about two minutes on one
# core. Search at this size, then `export --scale 2` or more for a better model.
#
#   curriculum-search run multi30k
#
# The corpus is downloaded, unless there is a multi30k/ folder here or in --data (docs/spaces.md).

data:
  source: de
  target: en
  train: multi30k/train            # without the language ending
  valid: multi30k/val              # every choice is made on this
  test: multi30k/test_2016_flickr  # only `report --test` scores this
  vocab_size: 4000

# The teacher takes these two sections as well, since nothing in them is a range.
model: {d_model: 128, d_hidden: 256, layers: 2, heads: 4, dropout: 0.0}
training: {batch_tokens: 1024, seed: 1}
teacher: {steps: 1500, beam: 4}

curriculum:
  total_steps: 1200  # NAT gets what AT and SAT leave
  at_steps: {min: 150, max: 450, step: 150}
  sat_steps: {min: 150, max: 600, step: 150}
  ks: {choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16]]}  # a choice may be among lists
  window: {min: 1, max: 4}
  pacing: {choice: [linear, logarithmic, exponential]}
  base: {min: 1.4, max: 1.7, step: 0.1}  # sampled only where the pacing has a base
  rate: {min: 3, max: 7, step: 1}

decoding: {npd: 9, dedup: true}

search: {trials: 24}
