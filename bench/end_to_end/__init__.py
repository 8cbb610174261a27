"""Wavegate's speed, as ratios to the bare tools in the same run. See docs/speed.md."""
