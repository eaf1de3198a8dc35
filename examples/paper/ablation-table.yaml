bare: true
worlds: [closed]
checks: {LoRA: method.lora_blocks, Penalty: method.penalty}
rows:
  - {method: troika_lora, name: No LoRA, overrides: {method.lora_blocks: 0, method.penalty: 0}}
  - {method: troika_lora, name: No penalty, overrides: {method.penalty: 0}}
  - {method: troika_lora, name: Full, overrides: {}}
