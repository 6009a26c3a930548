"""Fixed features of images and texts. Each follows from its own image or text alone, and none is fitted to data."""

import os

# The Hugging Face client reads this when it is first imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
