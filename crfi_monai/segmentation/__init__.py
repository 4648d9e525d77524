"""The segmentation logic, in NumPy and SciPy: working grid, gland localization and postprocessing."""
