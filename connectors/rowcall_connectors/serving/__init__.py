"""Models behind a serving URL: MLflow's scoring server, and the Open Inference protocol (V2)."""
