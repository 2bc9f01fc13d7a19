# Japanese to English on the Kyoto Free Translation Task (Neubig 2011), for a GPU. It searches the
# objective and the schedule. It has been checked with `plan`, but not trained.
#
#   curriculum-search run kftt

data:
  source: ja
  target: en
  train: kftt/train
  valid: kftt/dev
  test: kftt/test
  vocab_size: 12000

model: {d_model: 384, d_hidden: 1536, encoder_layers: 6, decoder_layers: 4, heads: 6, dropout: 0.1}
training: {batch_tokens: 8192, learning_rate: 0.004, muon_rate: 0.007, weight_decay: 0.05, warmup_steps: 500}
teacher: {steps: 24000}  # about 11 epochs

curriculum:
  start_from_teacher: true
  total_steps: 16000
  sat_share: {min: 0, max: 0.6, step: 0.1}
  ks: {choice: [[2, 4, 8, 16], [2, 4], [2]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}
  objective: {choice: [cross_entropy, ctc, ctc_glancing]}

decoding: {npd: 1}
search: {trials: 24}
