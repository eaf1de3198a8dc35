title: How much of the image tower trains (DCDA, Table 5)
methods: [dcda_prg_n]
datasets: [cgqa]
worlds: [closed]
variants:
  Frozen, 3 V-Adapters: {method.image_tower: frozen, method.v_blocks: 3}
  Extra adapters, 3 V-Adapters: {method.image_tower: adapters, method.v_blocks: 3}
  Fine-tuned, 3 V-Adapters: {method.image_tower: finetuned, method.v_blocks: 3}
  Fine-tuned, 1 V-Adapter: {method.image_tower: finetuned, method.v_blocks: 1}
  Fine-tuned, 2 V-Adapters: {method.image_tower: finetuned, method.v_blocks: 2}
  Fine-tuned, 4 V-Adapters: {method.image_tower: finetuned, method.v_blocks: 4}
  Fine-tuned, 6 V-Adapters: {method.image_tower: finetuned, method.v_blocks: 6}
