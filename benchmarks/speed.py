"""Time rejoinder beside its peers, through the interfaces that users call."""

from parts import run_benchmark

if __name__ == "__main__":
    names = ("live", "startup", "server", "bulk", "training", "loading")
    run_benchmark(__doc__, {name: f"{name}_speed" for name in names})
