"""Registers the built-in backbones."""

from czsl_bench.hooks import LOCAL_WEIGHTS, BackboneSpec, hookimpl

OPENAI_MODELS = {  # without -quickgelu these weights load, and are quietly worse
    "clip-vit-l14": "ViT-L-14-quickgelu",
    "clip-vit-l14-336": "ViT-L-14-336-quickgelu",
    "clip-vit-b16": "ViT-B-16-quickgelu",
    "clip-vit-b32": "ViT-B-32-quickgelu",
}


@hookimpl
def czsl_backbones() -> list[BackboneSpec]:
    def spec(name: str, load: str, summary: str, blocks: int | None = None) -> BackboneSpec:
        has_text = not name.startswith("timm:")
        load = f"{__package__}.{load}"
        return BackboneSpec(name, load, summary, text_tower=has_text, image_blocks=blocks)

    openai = [
        spec(name, "clip:load_openai", f"OpenAI CLIP {name[5:]}", 24 if "l14" in name else 12)
        for name in OPENAI_MODELS
    ]
    return [
        *openai,
        spec("siglip-b16", "siglip:load_siglip", "google/siglip-base-patch16-224 (813 MB)", 12),
        spec("siglip2-b16", "siglip:load_siglip", "google/siglip2-base-patch16-224 (1.5 GB)", 12),
        spec(
            "tiny-clip", "tiny:load_tiny_clip", "Seeded random weights, causal text; for tests", 8
        ),
        spec("tiny-siglip", "tiny:load_tiny_siglip", "The same with non-causal text", 8),
        spec("open_clip:MODEL:TAG_OR_FILE", "clip:load_open_clip", "Any open_clip ViT"),
        spec("hf-hub:ORG/REPO", "clip:load_open_clip", "A CLIP or SigLIP from Hugging Face"),
        spec(LOCAL_WEIGHTS, "clip:load_path", "A CLIP or SigLIP that you have on disk"),
        spec("timm:MODEL", "vision_only:load_timm", "Any timm model; an image tower only"),
    ]
