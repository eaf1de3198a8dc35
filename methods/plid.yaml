class: czsl_bench.methods.plid.method:PLID
summary: Soft prompts refined by descriptions of each pair, whose spread sets a margin
defaults:
  train: {epochs: 3, lr: 1.0e-4, weight_decay: 1.0e-5, batch_size: 32, augmentation: views}
  method: {views: 2, descriptions_per_pair: 4, prompt_lr: 5.0e-3, primitive_dropout: 0.0, block_dropout: 0.1}
datasets:
  mit-states, ut-zappos, cgqa:
    train: {batch_size: 64, accumulate: 2, eps: 1.0e-4, validate_every: 2, augment: true}
    method: {views: 8, descriptions_per_pair: 64, prompt_lr: null, primitive_dropout: 0.3}
  mit-states:
    train: {epochs: 50, lr: 5.0e-5, weight_decay: 2.0e-5, lr_step: 10}
    method: {block_dropout: 0.5}
  ut-zappos:
    train: {epochs: 25, batch_size: 128, lr_step: 5}
    method: {descriptions_per_pair: 32, primitive_weight: 0.01, smoothing: 0.001, tune_last_block: true}
  cgqa:
    train: {epochs: 20, lr: 1.0e-5, lr_step: 4}
    method: {primitive_weight: 0.01, smoothing: 0.01, tune_last_block: true, margin_by_object: true}
  set-cards, demo:
    train: {epochs: 1}
    method: {views: 0, descriptions_per_pair: 4}
  demo:
    train: {batch_size: 16}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 1, batch_size: 64}
    method: {views: 0, descriptions_per_pair: 4}
