# A search that needs no download and ends in a few minutes on a laptop.
# Copy this file to start one of your own; docs/file-format.md has every key.

data: demo  # a generated toy language, with reordering and words that have several translations

model: {d_model: 48, d_hidden: 96, layers: 1, heads: 4, dropout: 0.0}
training: {batch_tokens: 384, learning_rate: 0.01, warmup_steps: 40}

# The autoregressive teacher is trained once. Its translations are what every trial learns from.
teacher: {steps: 800, beam: 2}

# A value is fixed, or it is a range to search: {choice: [...]} or {min, max, step}.
curriculum:
  total_steps: 400                          # every trial costs the same; NAT gets what is left
  at_steps: {min: 50, max: 150, step: 100}  # first k = 1, one token at a time
  sat_steps: {choice: [100, 200]}           # then k tokens at a time, with k going through…
  ks: [2, 4, 8]
  window: {min: 1, max: 2}                  # how many neighbouring ks are trained together
  pacing: {choice: [linear, logarithmic, exponential]}  # how the SAT steps are divided among them

decoding: {npd: 5}  # the teacher chooses among 5 lengths

search:
  trials: 6              # beside these come three baselines…
  confirm_seeds: 2       # …and the best two and the baselines are trained again on fresh seeds
  early_stopping: false  # these runs are too short to be worth stopping
