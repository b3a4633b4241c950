"""The observation model: noise, outliers, censoring, batch offsets and links."""
