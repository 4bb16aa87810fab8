"""The torch.compile back end: parts of a model become sailfin graphs. Inductor does the rest."""
