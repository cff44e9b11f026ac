"""A progress bar that appears only when work lasts."""

from functools import partial

from tqdm import tqdm

progress = partial(tqdm, delay=3, leave=False)
