class: czsl_bench.methods.imax.method:IMAX
summary: Three prompts, gated pooling of the patches, and a score in the complex plane
defaults:
  train: {epochs: 3, lr: 1.0e-4, weight_decay: 1.0e-5, batch_size: 32}
  method:
    prompt_lr: 5.0e-3
    adapter_lr: 1.0e-3
    primitive_dropout: 0.0
    primitive_weight: 0.1
datasets:
  mit-states, ut-zappos, cgqa:
    train: {lr_step: 5, augment: true}
    method: {prompt_lr: null, adapter_lr: null, primitive_dropout: 0.3, primitive_weight: 1.0}
  mit-states:
    train: {epochs: 10, batch_size: 16}
  ut-zappos:
    train: {epochs: 30, lr: 5.0e-4}
  cgqa:
    train: {epochs: 15, lr: 3.125e-6, batch_size: 4}
    method: {primitive_weight: 0.1, primitive_dropout: 0.0}
  set-cards, demo:
    train: {epochs: 1}
    method: {adapted_blocks: 4}
  demo:
    train: {batch_size: 16}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 1, batch_size: 64}
    method: {adapted_blocks: 4}
