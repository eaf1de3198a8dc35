class: czsl_bench.methods.caila.method:CAILA
summary: Attribute, object and pair adapters inside both towers, with a mixture of them
defaults:
  train: {epochs: 3, lr: 5.0e-5, weight_decay: 0.0, batch_size: 32}
  method: {start_at_zero: true, primitive_scale: 1.0, dropout: 0.0}
datasets:
  mit-states, ut-zappos, cgqa:
    backbone: {crop_ratio: 0.875}
    train:
      {epochs: 20, lr: 1.0e-5, weight_decay: 5.0e-5, batch_size: 16, augment: true, augmentation: crop}
    method: {start_at_zero: false, primitive_scale: 20.0, dropout: 0.5}
  ut-zappos:
    train: {lr: 2.0e-5, batch_size: 32}
    method:
      dropout: 0.1
      aliases:  # as in the authors' release
        - Faux.Fur=fake fur
        - Faux.Leather=fake leather
        - Full.grain.leather=thick leather
        - Hair.Calf=hairy leather
        - Patent.Leather=shiny leather
        - Boots.Ankle=ankle boots
        - Boots.Knee.High=kneehigh boots
        - Boots.Mid-Calf=midcalf boots
        - Shoes.Boat.Shoes=boatshoes
        - Shoes.Clogs.and.Mules=clogs shoes
        - Shoes.Flats=flats shoes
        - Shoes.Heels=heels
        - Shoes.Loafers=loafers
        - Shoes.Oxfords=oxford shoes
        - Shoes.Sneakers.and.Athletic.Shoes=sneakers
  vaw-czsl:
    backbone: {crop_ratio: 0.875}
    train:
      {epochs: 50, lr: 1.0e-5, weight_decay: 5.0e-5, batch_size: 16, augment: true, augmentation: crop}
    method: {start_at_zero: false, primitive_scale: 20.0, dropout: 0.5}
  set-cards, demo:
    train: {epochs: 1}
    method: {adapted_blocks: 4}
  demo:
    train: {batch_size: 16}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 1, batch_size: 64}
    method: {adapted_blocks: 4}
