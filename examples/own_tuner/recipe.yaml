# The built-in toy language, and a model that trains in seconds.
data: demo
model: {d_model: 32, d_hidden: 64, layers: 1, heads: 2, dropout: 0.0}
training: {batch_tokens: 256}
teacher: {steps: 300, beam: 2}
curriculum: {ks: [2, 4, 8], at_steps: 100, sat_steps: 200, total_steps: 600, objective: ctc}
decoding: {npd: 1}
