"""The torch.compile back end: regions of a model become sailfin graphs, and Inductor does the rest."""
