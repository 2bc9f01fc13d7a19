# Where a curriculum pays on real text: a model that writes four tokens at a time, from the teacher's
# weights, on Multi30k De→En. Only the schedule is searched. docs/results.md has what it finds.
#
#   curriculum-search run multi30k-k4

data:
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr

model: {dropout: 0.0}
teacher: {steps: 900, beam: 2}

curriculum:
  start_from_teacher: true
  total_steps: 200
  sat_share: {min: 0, max: 0.6, step: 0.05}
  ks: {choice: [[2], [3], [2, 3]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}
  base: {choice: [1.5, 2]}
  rate: {choice: [2, 4, 6]}

decoding: {k: 4}
search: {trials: 8}
