"""The plugin whose runs are stored here."""

from czsl_bench.methods.csp import CSP


class Tilted(CSP):
    def encode(self, images):
        return super().encode(images) + 0.1
