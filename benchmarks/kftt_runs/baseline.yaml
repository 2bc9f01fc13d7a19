# The recipe that kftt-hour was tuned from, and has to beat in the same time.

data: {source: ja, target: en, train: kftt/train, valid: kftt/dev, vocab_size: 12000}
model: {d_model: 192, d_hidden: 576, encoder_layers: 3, decoder_layers: 2, heads: 4, dropout: 0.0}
training: {batch_tokens: 3072, learning_rate: 0.005, muon_rate: 0.01, weight_decay: 0.03, warmup_steps: 100, distillation: false}
curriculum: {total_steps: 4000}
decoding: {k: 1}
