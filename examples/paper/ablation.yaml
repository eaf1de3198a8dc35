title: What LoRA and the penalty add
methods: [troika_lora]
variants:
  full: {}
  no penalty: {method.penalty: 0}
  no LoRA: {method.lora_blocks: 0, method.penalty: 0}
