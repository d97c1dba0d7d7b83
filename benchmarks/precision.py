"""The error of precision="bf16" on each model: the relative L2 distance of its outputs from those of "exact".

`--isa portable16` emulates the bf16 dot instruction, slowly, and so gives the error of a CPU that has it.
"""

from __future__ import annotations

import numpy as np
from cases import chosen, label, parser_for, print_head, print_row
from race import error
from workloads import MODELS

import tileweld


def main() -> None:
    parser = parser_for(__doc__, MODELS)
    parser.add_argument("--isa", help="of the bf16 build; default: this CPU's best")
    parser.add_argument("--first", action="store_true", help="only the first size of each model")
    args = parser.parse_args()
    print_head("Model", "First output", "Worst output")
    for name, workload in chosen(MODELS, args.names).items():
        sizes = workload.sizes[:1] if args.first else workload.sizes
        results: list[list[list[np.ndarray]]] = []
        for keywords in {"precision": "bf16", "isa": args.isa}, {}:
            model = tileweld.compile(workload.onnx_path(name), threads=args.threads, **keywords)
            results.append([model.run(workload.feeds(size, 0)) for size in sizes])
            del model
        for size, got, want in zip(sizes, *results, strict=True):
            print_row(label(name, size), f"{error(got[:1], want[:1]):.1e}", f"{error(got, want):.1e}")


if __name__ == "__main__":
    main()
