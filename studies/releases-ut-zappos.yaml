title: What the releases do otherwise on UT-Zappos
methods: [csp, dfsp_t2i, vp_cmjl, troika, imax, msci, cams, caila, ade, dcda_prg]
datasets: [ut-zappos]
recipe: paper
variants:
  # The suite chooses every method's epoch by its AUC, and its threshold, on validation.
  recipe: {}
  CSP's release:
    methods: [csp]
    eval: {feasibility: glove, threshold: 0.5299109123}
  DFSP's release:
    methods: [dfsp_t2i]
    train.select: loss
    eval: {feasibility: glove, threshold: 0.4}
  VP-CMJL's release:
    methods: [vp_cmjl]
    train.select: loss
  Troika's release:
    methods: [troika]
    train.eval_mode_from: 2
  IMAX's release:
    methods: [imax]
    train: {select: h, eval_mode_from: 2}
  MSCI's release:
    methods: [msci]
    train.eval_mode_from: 2
  CAMS's release:
    methods: [cams]
    eval: {feasibility: glove, threshold: 0.4705232256}
  CAILA's release:
    methods: [caila]
    backbone.interpolation: bilinear
    eval.feasibility: none
  ADE's release:
    methods: [ade]
    backbone.interpolation: bilinear
    eval.feasibility: none
  DCDA's release:
    methods: [dcda_prg]
    eval.feasibility: none
    method.prefix: a photo of a
    method.aliases:  # CAILA's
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
