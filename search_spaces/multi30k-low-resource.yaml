# Czech into English from 16,000 words: from scratch, or after learning German and French first?
#
#   curriculum-search run multi30k-low-resource

data:
  source: cs
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr
  sample_tokens: 16000  # about 1,350 pairs; sample_seed draws others

pretrain:
  corpora:
    - {source: de, target: en, train: multi30k/train}
    - {source: fr, target: en, train: multi30k/train}
  method: {choice: [none, multitask, meta]}
  steps: 2000  # batches, so that the two methods cost the same
  learning_rate: 0.003
  warmup_steps: 200
  dropout: 0.0

# The layers and the optimiser with which the methods were compared.
model: {dropout: 0.1, rotary: false, qk_norm: false, zero_start: false, portable: false}
training:
  optimiser: adam
  learning_rate: 0.003
  warmup_steps: 50
  flat_rate: false
  cooldown: 0.15
teacher: {steps: 1200, model: {dropout: 0.3}}

curriculum:
  start_from_teacher: true  # without this, the student starts from the pre-trained weights
  sat_steps: 0
  total_steps: 400
  objective: ctc_glancing
  upsample: 1.5

search: {sampler: grid, baselines: false, early_stopping: false}
