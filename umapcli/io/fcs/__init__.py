"""FCS, the format of flow, spectral and mass cytometers."""
