class: czsl_bench.methods.tomcat.method:TOMCATBase
summary: One soft prompt for each pair, and image adapters
defaults:
  train: {epochs: 3, lr: 1.0e-4, weight_decay: 1.0e-5, batch_size: 32}
  method:
    prompt_lr: 5.0e-3
    adapter_lr: 1.0e-3
    primitive_dropout: 0.0
datasets:
  mit-states, ut-zappos, cgqa:
    train: {epochs: 10, lr_step: 5, augment: true}
    method: {prompt_lr: null, adapter_lr: null, primitive_dropout: 0.3}
  mit-states:
    train: {epochs: 15, weight_decay: 1.0e-4, batch_size: 8, accumulate: 8}
  ut-zappos:
    train: {lr: 5.0e-4, accumulate: 4}
  cgqa:
    train: {batch_size: 4, accumulate: 4}
    method: {primitive_dropout: 0.0}
  set-cards, demo:
    train: {epochs: 1}
    method: {adapted_blocks: 4}
  demo:
    train: {batch_size: 16}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 1, batch_size: 64}
    method: {adapted_blocks: 4}
