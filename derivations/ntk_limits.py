"""The NTK's test error in five limits: of width, of data, and of each layer's kernel alone."""

from fcgp_sym import derive

# Every limit starts from the same steps, so only the first shows them.
shown = set()
for name in ("large_width", "small_width", "large_dataset", "first_layer", "second_layer"):
    limit = derive.ntk(name)
    print(f"== {limit.title}", *(s for s in limit.steps if s not in shown), "", sep="\n\n")
    shown.update(limit.steps)
