# Czech into English from 16,000 words: does a universal lexicon help? It needs the extra [lexicon].
#
#   curriculum-search run multi30k-lexicon

data:
  source: cs
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr
  sample_tokens: 16000  # about 1,350 pairs; sample_seed draws others
  monolingual: {cs: multi30k/train}  # far closer to the task than such text usually is

pretrain:
  corpora:
    - {source: de, target: en, train: multi30k/train}
    - {source: fr, target: en, train: multi30k/train}
  method: {choice: [multitask, meta]}
  lexicon: {choice: [subwords, universal]}
  steps: 1000
  learning_rate: 0.003
  warmup_steps: 100
  dropout: 0.0

# The layers and the optimiser with which the methods were compared.
model: {dropout: 0.1, rotary: false, qk_norm: false, zero_start: false, portable: false}
training:
  optimiser: adam
  learning_rate: 0.003
  warmup_steps: 50
  flat_rate: false
  cooldown: 0.15
  distil_monolingual: false
teacher: {steps: 400, model: {dropout: 0.3}}

curriculum:
  start_from_teacher: true
  sat_steps: 0
  total_steps: 300
  objective: ctc_glancing
  upsample: 1.5

search: {sampler: grid, baselines: false, early_stopping: false}
