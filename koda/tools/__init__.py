"""What the model can do, and what keeps that safe."""
