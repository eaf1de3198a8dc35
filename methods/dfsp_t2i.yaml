class: czsl_bench.methods.dfsp.method:DFSP
summary: DFSP with the decomposed prompts fused into the image
defaults:
  train: {epochs: 5, lr: 5.0e-3, weight_decay: 1.0e-5, batch_size: 64}
  method: {fusion: t2i, dropout: 0.0, fusion_dropout: 0.1, fusion_lr: 5.0e-4}
datasets:
  mit-states, ut-zappos, cgqa:
    train: {epochs: 20, lr: 1.0e-4, batch_size: 128, accumulate: 2, lr_step: 3, augment: true}
    method: {dropout: 0.3, fusion_dropout: 0.3, fusion_lr: null}
  ut-zappos:
    train: {lr: 5.0e-4}
  cgqa:
    train: {lr: 5.0e-5, batch_size: 256, accumulate: 1}
  set-cards:
    train: {epochs: 3}
  demo:
    train: {epochs: 4, batch_size: 40, validate_every: 2}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 1, batch_size: 64}
