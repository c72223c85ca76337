"""Dual reranking, parser ensembles and committees. Importing these modules imports no torch."""
