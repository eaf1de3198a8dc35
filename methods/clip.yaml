class: czsl_bench.methods.clip:ZeroShot
summary: The backbone zero-shot, with the prompt "a photo of {attr} {obj}"
defaults:
  train: {epochs: 0}
datasets:
  mit-states, ut-zappos, cgqa: {}  # the papers use it as it is
  ut-zappos-rebuilt:
    train: {fraction: 0.05}  # changes no score; it puts the row beside the trained methods
