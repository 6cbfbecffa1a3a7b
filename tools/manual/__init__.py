"""The manual's references, generated from the code. Each module's `reference` yields blocks of Markdown."""
