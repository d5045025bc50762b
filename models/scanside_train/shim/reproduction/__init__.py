"""The experiments of the shim CNN paper (Kilic et al.), with its figures beside ours."""
