"""The NTK's training error, and its test error as the GCV score (Adlam & Pennington, Eq. 27)."""

from fcgp_sym import derive

print(derive.ntk("training_error"), derive.ntk("test_error"), sep="\n\n")
