# The best single-pass recipe that we have found for Multi30k De→En in about an hour on one core.
# The teacher and the student each train for about half of that.
#
#   curriculum-search train multi30k-best --out model

data:
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr

model: {dropout: 0.1}
training: {learning_rate: 0.007, muon_rate: 0.015, weight_decay: 0.1}
teacher: {steps: 8800, model: {dropout: 0.2}}

curriculum:
  start_from_teacher: true
  sat_steps: 0
  total_steps: 5000
  objective: ctc_glancing
  bigram_share: 0.15

decoding: {npd: 1}
