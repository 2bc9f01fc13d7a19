# WMT14 En→De, around the schedule of Liu et al. (2020), which is among the samples.
# It needs GPUs: see `plan --measure`. The paper's scores have not been reproduced with this file.
# A value marked "ours" is one that the paper leaves out.

data:  # tokenised with Moses beforehand; docs/spaces.md says how
  source: en
  target: de
  train: wmt14-en-de/train
  valid: wmt14-en-de/valid
  test: wmt14-en-de/test
  vocab_size: 40000
  bleu_tokenizer: none  # on tokenised text, this is the paper's multi-bleu.perl

model:
  d_model: 512
  d_hidden: 512
  layers: 6
  heads: 8
  dropout: 0.1  # ours, after Vaswani et al. (2017)
  rotary: false  # the paper's layers and optimiser, not our defaults
  qk_norm: false
  zero_start: false
  portable: false

training:
  optimiser: adam
  flat_rate: false
  batch_tokens: 32768  # ours
  learning_rate: 0.0007  # ours: the peak of Vaswani et al.'s schedule at this width
  warmup_steps: 4000  # ours, likewise
  cooldown: 0

teacher: {steps: 160000, beam: 4}  # ours

curriculum:
  total_steps: 1120000  # Table 2 has 160,000 AT, 320,000 SAT and 640,000 NAT steps
  at_steps: {min: 80000, max: 240000, step: 80000}
  sat_steps: {min: 160000, max: 480000, step: 160000}
  ks: {choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16]]}    # the paper's is the first
  window: {min: 1, max: 4}                             # the paper's is 2
  pacing: {choice: [linear, logarithmic, exponential]}  # Table 3; the best pairing has linear
  base: {choice: [1.5, 1.25, 2]}                       # the paper's is 1.5
  rate: {min: 3, max: 7, step: 1}                      # as many as there are stages, in the paper

decoding: {npd: 9, dedup: false, length_ratio: 1}

search: {trials: 24}
