# Multi30k De→En (Elliott et al. 2016): the curriculum, searched together with the objective and the
# settings that matter most. It is sized for an hour on two cores.
#
#   curriculum-search run multi30k-wide --hours 1
#
# The corpus is downloaded, unless there is a multi30k/ folder here or in --data (docs/spaces.md).

data:
  source: de
  target: en
  train: multi30k/train            # without the language ending
  valid: multi30k/val              # every choice is made on this
  test: multi30k/test_2016_flickr  # only `report --test` scores this

model: {dropout: 0.0}
training:
  learning_rate: 0.007                # Adam's, for the embeddings
  muon_rate: {choice: [0.01, 0.02]}  # Muon's, for the layers' matrices

teacher: {steps: 2500, model: {dropout: 0.1}, training: {learning_rate: 0.01, weight_decay: 0.1}}

curriculum:
  objective: {choice: [ctc, cross_entropy]}
  bigram_share: 0.2
  start_from_teacher: {choice: [false, true]}
  total_steps: 700  # NAT gets what AT and SAT leave
  at_share: {choice: [0, 0.125]}
  sat_share: {min: 0, max: 0.4, step: 0.05}
  ks: {choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}
  base: {choice: [1.5, 2]}
  rate: {choice: [2, 4, 6]}

decoding: {npd: 1}  # a single pass

search: {trials: 15}
