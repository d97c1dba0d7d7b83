"""From a fused group to tile IR and its tiling model. Internal."""
