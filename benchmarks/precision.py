"""The time of a lower precision on each model, and the relative L2 distance of its outputs from those of "exact".

`--isa portable16` emulates the bf16 dot instruction, slowly, and so gives the error of a CPU that has it.
"""

from __future__ import annotations

import numpy as np
from cases import chosen, label, median_seconds, parser_for, print_head, print_row
from race import error
from workloads import MODELS

import tileweld


def main() -> None:
    parser = parser_for(__doc__, MODELS)
    parser.add_argument("--precision", choices=("bf16", "int8"), default="bf16", help="default: bf16")
    parser.add_argument("--isa", help="of that build; default: this CPU's best")
    parser.add_argument("--first", action="store_true", help="only the first size of each model")
    parser.add_argument("--seconds", type=float, default=1, help="of timing, for each size and build; default: 1")
    args = parser.parse_args()
    print_head("Model", "First output", "Worst output", "ms", "Exact, ms")
    for name, workload in chosen(MODELS, args.names).items():
        sizes = workload.sizes[:1] if args.first else workload.sizes
        results: list[list[tuple[list[np.ndarray], float]]] = []
        for keywords in {"precision": args.precision, "isa": args.isa}, {}:
            model = tileweld.compile(workload.onnx_path(name), threads=args.threads, **keywords)
            feeds = (workload.feeds(size, 0) for size in sizes)
            results.append([(model.run(x), median_seconds(model.run, [x], args.seconds)) for x in feeds])
            del model
        for size, (got, own), (want, exact) in zip(sizes, *results, strict=True):
            errors = f"{error(got[:1], want[:1]):.1e}", f"{error(got, want):.1e}"
            print_row(label(name, size), *errors, f"{1e3 * own:.2f}", f"{1e3 * exact:.2f}")


if __name__ == "__main__":
    main()
