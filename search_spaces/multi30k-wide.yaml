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

model: {dropout: {choice: [0.0, 0.05, 0.1]}}
training: {learning_rate: {choice: [0.003, 0.002, 0.005]}, cooldown: 0.5}

teacher:  # the reference recipe's
  model: {dropout: 0.0}
  training: {learning_rate: 0.003, cooldown: 0.15}

curriculum:
  objective: {choice: [cross_entropy, glancing, ctc, ctc_glancing]}
  upsample: 1.5
  glance_start: {choice: [0.8, 0.5]}
  start_from_teacher: {choice: [false, true]}
  total_steps: 1600  # NAT gets what AT and SAT leave
  at_share: {choice: [0, 0.125]}
  sat_share: {choice: [0, 0.125, 0.375]}
  ks: {choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}

decoding: {npd: 1}  # a single pass

search: {trials: 20, scales: [0.1, 0.3, 1], confirm_seeds: 2}
