# A search that needs no download and ends in a few minutes on a laptop.
# Copy this file to start one of your own; docs/file-format.md has every key.

data: demo  # a generated toy language, with reordering and words that have several translations

# A value is fixed, or it is a range to search: {choice: [...]} or {min, max, step}.
model: {d_model: 48, d_hidden: 96, layers: 1, heads: 4, dropout: 0.0}
training: {batch_tokens: 384, learning_rate: {choice: [0.01, 0.02]}, warmup_steps: 20}

# The autoregressive teacher is trained once. Its translations are what every trial learns from.
teacher: {steps: 400, beam: 2, training: {learning_rate: 0.01}}

curriculum:
  objective: {choice: [cross_entropy, glancing, ctc]}  # the loss once all tokens come at once
  start_from_teacher: {choice: [false, true]}
  total_steps: 240                       # NAT gets what the other two phases leave
  at_steps: {min: 0, max: 60, step: 60}  # first k = 1, one token at a time
  sat_steps: {choice: [0, 40, 80]}       # then k tokens at a time, with k going through…
  ks: [2, 4, 8]
  window: {min: 1, max: 2}               # how many neighbouring ks are trained together
  pacing: {choice: [linear, logarithmic, exponential]}  # how the SAT steps are divided among them

decoding: {npd: 1}  # a single pass

search:
  trials: 10             # after these come the baselines…
  confirm_seeds: 2       # …and the best two and the baselines are trained again on fresh seeds
  scales: [0.25, 1]      # most trials get a quarter of the steps, and only the best get them all
