# Multi30k De→En (Elliott et al. 2016): the best model for every limit on a sentence's time.
# It has the teacher of multi30k-wide, and starts with the architecture of that study's winner.
#
#   curriculum-search run multi30k-front
#   curriculum-search export studies/multi30k-front --max-latency-ms 1 -o fast.yaml

data:
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr

model:
  choice:
    - {d_model: 128, d_hidden: 256, heads: 4}
    - {d_model: 96, d_hidden: 192, heads: 3}
    - {d_model: 64, d_hidden: 128, heads: 2}
  encoder_layers: {choice: [2, 1]}
  decoder_layers: {choice: [1, 2]}
  dropout: 0.0
training: {learning_rate: 0.007}

teacher: {steps: 2500, model: {dropout: 0.1}, training: {learning_rate: 0.01, weight_decay: 0.1}}

curriculum:
  objective: ctc
  bigram_share: 0.2
  start_from_teacher: true
  total_steps: 1400
  sat_share: {choice: [0, 0.1, 0.2, 0.4]}
  window: {min: 1, max: 3}

decoding:
  k: {choice: [1, 2, 4, N]}
  beam: {choice: [1, 2, 4]}
  npd: 1

search:
  cost: latency
  int8: true
  trials: 12
  start_with:
    - {model: {d_model: 128, decoder_layers: 2}, decoding: {k: N}}
