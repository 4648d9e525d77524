"""The MONAI Label app of `crfi serve`, and its launcher."""

MODEL_NAME = "prostate_deepedit"
"""The name of the interactive model. MONAI Label's stock app offers clicks only if a name contains `deepedit`."""

AUTOMATIC_MODEL_NAME = f"{MODEL_NAME}_seg"
"""The name of the model without clicks, as the stock app derives it."""
