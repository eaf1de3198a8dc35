class: czsl_bench.methods.vp_cmjl:VPCMJL
summary: Three prompts, and visual proxies that learn to agree with them
defaults:
  train: {epochs: 3, lr: 1.0e-4, weight_decay: 1.0e-5, batch_size: 32}
  method:
    prompt_lr: 5.0e-3
    adapter_lr: 1.0e-3
    primitive_dropout: 0.0
datasets:
  mit-states, ut-zappos, cgqa:
    train: {epochs: 20, lr: 5.0e-4, lr_step: 3, augment: true}
    method: {prompt_lr: null, adapter_lr: null, primitive_dropout: 0.3}
  mit-states:
    train: {epochs: 15}
    method: {proxy_weight: 0.3, text_weight: 0.7}
  ut-zappos:
    train: {batch_size: 16}
    method: {proxy_weight: 0.7, text_weight: 0.3}
  cgqa:
    train: {lr: 5.0e-5}
  set-cards, demo:
    train: {epochs: 1}
    method: {adapted_blocks: 4}
  demo:
    train: {batch_size: 16}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 1, batch_size: 64}
    method: {adapted_blocks: 4}
