class: czsl_bench.methods.gde.method:GDE
summary: Directions for attributes and objects, averaged from the training images without gradients
defaults:
  train: {epochs: 0}
datasets:
  mit-states, ut-zappos, cgqa: {}  # the paper uses it as it is
  ut-zappos-rebuilt:
    train: {fraction: 0.05}
