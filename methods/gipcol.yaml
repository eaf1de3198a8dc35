class: czsl_bench.methods.gipcol:GIPCOL
summary: A learned prefix, and class tokens from a graph network over primitives and pairs
defaults:
  train: {epochs: 10, lr: 5.0e-3, weight_decay: 1.0e-5, batch_size: 64}
  method: {dropout: 0.0, gnn_dropout: 0.0, gnn_lr: 5.0e-4, gnn_weight_decay: 0.0}
datasets:
  mit-states, ut-zappos, cgqa:
    train: {epochs: 20, lr: 5.0e-5, batch_size: 64, accumulate: 2, augment: true}
    method: {dropout: 0.3, gnn_dropout: 0.5, gnn_lr: 5.0e-5, gnn_weight_decay: 5.0e-5}
  ut-zappos:
    train: {lr: 5.0e-4}
    method: {dropout: 0.2}
  cgqa:
    train: {weight_decay: 5.0e-5}
  set-cards:
    train: {epochs: 16, batch_size: 175, validate_every: 4}
  demo:
    train: {epochs: 15, batch_size: 50, validate_every: 5}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 4, batch_size: 256, validate_every: 4}
