# All 12 pairings of pacing and window on IWSLT14 De→En, of which Liu et al. (2020) ran 6. Direct
# Transfer is a baseline, and the report lays the pairings out as the paper's Tables 5 and 6.
# It needs GPUs: see `plan --measure`. The paper's scores have not been reproduced with this file.
# A value marked "ours" is one that the paper leaves out.

data:  # tokenised with Moses beforehand; docs/spaces.md says how
  source: de
  target: en
  train: iwslt14-de-en/train
  valid: iwslt14-de-en/valid
  test: iwslt14-de-en/test
  vocab_size: 10000
  bleu_tokenizer: none  # on tokenised text, this is the paper's multi-bleu.perl

model:
  d_model: 256
  d_hidden: 256
  layers: 6
  heads: 4
  dropout: 0.1  # ours, after Vaswani et al. (2017)
  rotary: false  # the paper's layers and optimiser, not our defaults
  qk_norm: false
  zero_start: false
  portable: false

training:
  optimiser: adam
  flat_rate: false
  batch_tokens: 4096  # ours
  learning_rate: 0.001  # ours: the peak of Vaswani et al.'s schedule at this width
  warmup_steps: 4000  # ours, likewise
  cooldown: 0

teacher: {steps: 80000, beam: 4}  # ours

curriculum:
  total_steps: 640000
  at_steps: 80000
  sat_steps: 240000
  ks: [2, 4, 8, 16]
  window: {min: 1, max: 4}
  pacing: {choice: [linear, logarithmic, exponential]}

decoding: {npd: 9, dedup: false, length_ratio: 1}

# A table needs every cell, and each on fresh seeds.
search: {sampler: grid, trials: 12, finalists: 12, confirm_seeds: 3, early_stopping: false}
