"""The passes over each pixel: their definitions in torch, and the fused kernels that stand in for them."""
