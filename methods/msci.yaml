class: czsl_bench.methods.msci:MSCI
summary: Three prompts, pulled toward the image tower's first blocks and then its last
defaults:
  train: {epochs: 3, lr: 1.0e-4, weight_decay: 1.0e-5, batch_size: 32}
  method:
    prompt_lr: 5.0e-3
    adapter_lr: 1.0e-3
    primitive_dropout: 0.0
    primitive_weight: 0.1
datasets:
  mit-states, ut-zappos, cgqa:
    train: {epochs: 15, batch_size: 48, lr_step: 5, augment: true}
    method: {prompt_lr: null, adapter_lr: null, primitive_dropout: 0.3, primitive_weight: 1.0}
  mit-states:
    train: {epochs: 20, batch_size: 64}
  ut-zappos:
    train: {lr: 2.5e-4, optimizer: adamw, eps: 1.0e-6}
    method: {merged_blocks: 3}
  cgqa:
    train: {lr: 1.25e-5}
    method: {primitive_weight: 0.1, primitive_dropout: 0.0}
  set-cards, demo:
    train: {epochs: 1}
    method: {adapted_blocks: 4, merged_blocks: 2}
  demo:
    train: {batch_size: 16}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 1, batch_size: 64}
    method: {adapted_blocks: 4, merged_blocks: 2}
