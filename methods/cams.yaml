class: czsl_bench.methods.cams.method:CAMS
summary: Three prompts, and latents that read the image tower through a gated attention
defaults:
  train: {epochs: 3, lr: 1.0e-4, weight_decay: 1.0e-5, batch_size: 32}
  method:
    prompt_lr: 5.0e-3
    adapter_lr: 1.0e-3
    primitive_dropout: 0.0
    primitive_weight: 0.1
datasets:
  mit-states, ut-zappos, cgqa:
    train: {epochs: 15, batch_size: 64, lr_step: 5, augment: true}
    method: {prompt_lr: null, adapter_lr: null, primitive_dropout: 0.3, primitive_weight: 0.5}
  mit-states:
    method: {adapted_blocks: 8, adapter_width: 128}
  ut-zappos:
    train: {lr: 2.5e-4, lr_step: 1}
    method: {adapted_blocks: 9, global_weight: 0.65}
  cgqa:
    method: {adapted_blocks: 12, adapter_width: 128}
  set-cards, demo:
    train: {epochs: 1}
    method: {adapted_blocks: 4}
  demo:
    train: {batch_size: 16}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 1, batch_size: 64}
    method: {adapted_blocks: 4}
