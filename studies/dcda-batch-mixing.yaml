title: DCDA's V-Adapters, within an image and across the batch
methods: [dcda_prg]
datasets: [ut-zappos-rebuilt]
recipe: short
seeds: [0, 1, 2]
worlds: [closed]
variants:
  # The paper's form scores each image alone, so one row stands for every order and batch size.
  within an image: {}
  across the batch, shuffled: {method.attend_across_batch: true}
  across the batch, in label order: {method.attend_across_batch: true, eval.order: labels}
  across the batch, one by one: {method.attend_across_batch: true, eval.batch_size: 1}
