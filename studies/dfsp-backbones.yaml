title: DFSP on four backbones (DFSP supplement, Table 2)
methods: [dfsp_t2i]
datasets: [mit-states, ut-zappos]
backbones: [clip-vit-b32, clip-vit-b16, clip-vit-l14, clip-vit-l14-336]
seeds: [0, 1, 2, 3, 4]
