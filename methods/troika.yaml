class: czsl_bench.methods.troika.method:Troika
summary: Pair, attribute and object prompts, each pulled toward the image by cross-attention
defaults:
  train: {epochs: 3, lr: 1.0e-4, weight_decay: 1.0e-5, batch_size: 32}
  method: {prompt_lr: 5.0e-3, adapter_lr: 1.0e-3, primitive_weight: 0.1, primitive_dropout: 0.0}
datasets:
  mit-states, ut-zappos, cgqa:
    train: {epochs: 15, lr_step: 5, lr_gamma: 0.5, augment: true}
    method: {prompt_lr: null, adapter_lr: null, primitive_weight: 1.0, primitive_dropout: 0.3}
  mit-states:
    train: {epochs: 10, lr: 1.0e-4, batch_size: 64}
    method: {traction_layers: 3, traction_dropout: 0.1}
  ut-zappos:
    train: {lr: 5.0e-4, batch_size: 128}
  cgqa:
    train: {lr: 3.125e-6, batch_size: 16}
    method: {primitive_weight: 0.1, primitive_dropout: 0.0}
  set-cards, demo:
    train: {epochs: 1}
  demo:
    train: {batch_size: 16}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 1, batch_size: 64}
    method: {adapted_blocks: 4}
