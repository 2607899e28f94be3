"""The docs' recipes, run with the real tools by `make tools`."""
