class: czsl_bench.methods.clip:ZeroShot
summary: The backbone zero-shot, with the prompt "a photo of {attr} {obj}"
defaults:
  train: {epochs: 0}
