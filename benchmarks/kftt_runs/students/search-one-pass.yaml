# A cheap search of schedules that end in one pass, on KFTT. docs/results.md has the commands.

data:
  source: ja
  target: en
  train: kftt/train
  valid: kftt/dev
  test: kftt/test
  distilled: kftt/distilled.en
  max_length: 80

teacher: {path: ../../../kftt-day}
model: {d_model: 192, d_hidden: 576, encoder_layers: 3, decoder_layers: 2, heads: 3, dropout: 0.0}
training: {batch_tokens: 2048, muon_rate: 0.01, warmup_steps: 100, weight_decay: 0.03, label_smoothing: 0.05}

curriculum:
  start_from_teacher: true
  objective: ctc
  total_steps: 700  # a tenth of an epoch
  sat_share: {min: 0, max: 0.6, step: 0.05}
  ks: {choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16], [2]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}

decoding: {npd: 1}
search: {trials: 6, confirm_seeds: 0}
