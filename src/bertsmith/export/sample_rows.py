from bertsmith.export.verify import sample_examples as sample_examples  # compat
