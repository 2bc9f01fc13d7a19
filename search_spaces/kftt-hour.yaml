# An autoregressive model for Japanese to English on the Kyoto Free Translation Task (Neubig 2011).
# It trains for about one epoch, in at most an hour on one core. docs/results.md has its scores.
#
#   curriculum-search train kftt-hour --out model

data:
  source: ja
  target: en
  train: kftt/train
  valid: kftt/dev
  test: kftt/test
  vocab_size: 12000
  max_length: 80  # long pairs cost the most per token

model: {d_model: 192, d_hidden: 576, encoder_layers: 3, decoder_layers: 2, heads: 4, dropout: 0.0}

training:
  batch_tokens: 2048
  learning_rate: 0.01
  muon_rate: 0.01
  warmup_steps: 100
  weight_decay: 0.03
  label_smoothing: 0.05
  distillation: false

curriculum: {total_steps: 7200}
decoding: {k: 1, beam: 4}
