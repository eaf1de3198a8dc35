class: czsl_bench.methods.hpl:HPL
summary: Soft prompts for the pair, the attribute and the object, whose votes are mixed
defaults:
  train: {epochs: 8, lr: 1.0e-2, weight_decay: 1.0e-5, batch_size: 128}
  method: {dropout: 0.0}
datasets:
  mit-states, ut-zappos, cgqa:
    train: {epochs: 20, lr: 5.0e-5, batch_size: 64, accumulate: 2, augment: true}
    method: {dropout: 0.3}
  ut-zappos:
    train: {lr: 5.0e-4}
    method: {dropout: 0.2}
  cgqa:
    train: {weight_decay: 5.0e-5}
  set-cards:
    train: {epochs: 6, batch_size: 100, validate_every: 3}
  demo:
    train: {epochs: 6, batch_size: 50, validate_every: 2}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 4, batch_size: 256, validate_every: 4}
