# An autoregressive model for Japanese to English on the Kyoto Free Translation Task (Neubig 2011).
# It trains for about five epochs, in at most twelve core-hours. docs/results.md has its scores.
#
#   curriculum-search train kftt-day --out model

data:
  source: ja
  target: en
  train: kftt/train
  valid: kftt/dev
  test: kftt/test
  vocab_size: 12000
  max_length: 100  # long pairs cost the most per token

model: {d_model: 256, d_hidden: 1024, encoder_layers: 6, decoder_layers: 3, heads: 4, dropout: 0.05}

training:
  batch_tokens: 5120
  learning_rate: 0.007
  muon_rate: 0.008
  warmup_steps: 200
  weight_decay: 0.05
  label_smoothing: 0.05
  distillation: false

curriculum: {total_steps: 15000}
decoding: {k: 1, beam: 4}
search: {cpus_per_trial: 2}
