"""Registers the built-in backbones."""

from czsl_bench.hooks import BackboneSpec, hookimpl

OPENAI_MODELS = {  # without -quickgelu these weights load, and are quietly worse
    "clip-vit-l14": "ViT-L-14-quickgelu",
    "clip-vit-l14-336": "ViT-L-14-336-quickgelu",
    "clip-vit-b16": "ViT-B-16-quickgelu",
    "clip-vit-b32": "ViT-B-32-quickgelu",
}


@hookimpl
def czsl_backbones() -> list[BackboneSpec]:
    backbones = [
        *((name, "clip:load_openai", f"OpenAI CLIP {name[5:]}") for name in OPENAI_MODELS),
        ("siglip-b16", "siglip:load_siglip", "google/siglip-base-patch16-224 (813 MB)"),
        ("tiny-clip", "tiny:load_tiny_clip", "Seeded random weights, causal text; for tests"),
        ("tiny-siglip", "tiny:load_tiny_siglip", "The same with non-causal text"),
        ("open_clip:MODEL:TAG_OR_FILE", "clip:load_open_clip", "Any open_clip ViT"),
        ("timm:MODEL", "vision_only:load_timm", "Any timm model; an image tower only"),
    ]
    return [BackboneSpec(name, f"{__package__}.{load}", about) for name, load, about in backbones]
