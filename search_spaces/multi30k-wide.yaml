# Multi30k De→En (Elliott et al. 2016): the curriculum, searched together with the objective and the
# settings that matter most. It takes under an hour on two cores.
#
#   curriculum-search run multi30k-wide
#
# The corpus is downloaded, unless there is a multi30k/ folder here or in --data (docs/spaces.md).

data:
  source: de
  target: en
  train: multi30k/train            # without the language ending
  valid: multi30k/val              # every choice is made on this
  test: multi30k/test_2016_flickr  # only `report --test` scores this

model: {dropout: {choice: [0.0, 0.05]}}
training:
  learning_rate: {choice: [0.005, 0.01]}  # Adam's, for the embeddings
  muon_rate: {choice: [0.01, 0.02]}       # Muon's, for the layers' matrices

teacher: {steps: 2500, model: {dropout: 0.1}, training: {weight_decay: 0.1}}

curriculum:
  objective: {choice: [ctc, ctc_glancing, cross_entropy]}
  bigram_share: 0.2
  start_from_teacher: {choice: [false, true]}
  total_steps: 1000  # NAT gets what AT and SAT leave
  at_share: {choice: [0, 0.125]}
  sat_share: {choice: [0, 0.125, 0.375]}
  ks: {choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}

decoding: {npd: 1}  # a single pass

search: {trials: 12, confirm_seeds: 2}
