from bertsmith.components import FORMATS

FORMATS.register("gzipped", "toy_format:GzippedOnnx")
