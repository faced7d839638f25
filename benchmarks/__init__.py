"""The asv suite (`suite`) and the side-by-side run against peers (`race`)."""
