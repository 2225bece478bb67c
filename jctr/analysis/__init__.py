"""Looks into trained models: slices, plots, embeddings, summaries and confidence intervals."""
