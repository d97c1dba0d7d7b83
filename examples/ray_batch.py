"""Batch inference on Ray Data. The model is compiled once, here, and the workers load it with no compiler.

pip install '.[examples]'
python examples/ray_batch.py                     # MiniLM (90 MB from the Hugging Face hub), on a Ray of its own
python examples/ray_batch.py --address auto      # on the cluster that this machine belongs to
python examples/ray_batch.py --model model.onnx --input rows.npz --output results.npz

Each array of the .npz file is one of the model's inputs, with a row for each item. Every worker needs this release of
tileweld, and nothing of this machine's: no file, no cache, and not its kind of x86-64 CPU.
"""

from __future__ import annotations

import argparse
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import tileweld

Batch = dict[str, np.ndarray]

ROW = "__row__"  # Ray keeps no order, so each row carries its number


class Infer:
    """Ray makes one for each worker, and calls it with batches of any size."""

    def __init__(self, content: object, threads: int) -> None:
        import ray

        # The file stays in the node's shared memory; a worker copies only the weights that suit its CPU.
        self.model = tileweld.load(ray.get(content).data, threads=threads)

    def __call__(self, batch: Batch) -> Batch:
        outputs = self.model.run({info.name: batch[info.name] for info in self.model.inputs})
        return {ROW: batch[ROW]} | {info.name: x for info, x in zip(self.model.outputs, outputs, strict=True)}


def saved(source: str, sample: Batch) -> np.ndarray:
    """The bytes of a .twm file, which has code for each instruction set that a worker may have."""
    model = tileweld.compile(source)
    model.run(sample)  # finds wrong inputs before any worker starts, and builds any variant that they need
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.twm"))
        return np.fromfile(Path(folder, "model.twm"), np.uint8)


def infer(content: np.ndarray, rows: Batch, workers: int, threads: int, batch_size: int) -> Batch:
    import ray

    # Any dataset will do in its place, such as one from ray.data.read_parquet.
    items = [dict(zip(rows, row, strict=True)) | {ROW: n} for n, row in enumerate(zip(*rows.values(), strict=True))]
    dataset = ray.data.from_items(items, override_num_blocks=-(-len(items) // batch_size)).map_batches(
        Infer,
        fn_constructor_args=(ray.put(content), threads),  # sent once to each node
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,
        batch_size=batch_size,
    )
    batches = list(dataset.iter_batches(batch_size=None))
    results = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    order = np.argsort(results.pop(ROW))
    return {name: column[order] for name, column in results.items()}


@contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    """A Ray on the loopback address, which tells nobody about itself. Ray must not be imported yet."""
    with tempfile.TemporaryDirectory() as home:
        # Even with its statistics off, Ray asks the clouds' metadata addresses where it runs, unless it finds this.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),
            HOME=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system: otherwise Ray swaps loopback for an outer address
        )
        import ray

        ray.init(
            address="local",
            _node_ip_address="127.0.0.1",
            include_dashboard=False,
            num_cpus=cpus,
            num_gpus=0,
            resources={"TPU": 0},  # where it finds one, it asks a metadata address about it
            object_store_memory=1 << 30,
            _temp_dir=home,
        )
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def cluster(address: str) -> Iterator[None]:
    import ray

    with ray.init(address=address):
        yield


def minilm() -> tuple[str, Batch]:
    from huggingface_hub import hf_hub_download
    from sentence_search import REPOSITORY, SENTENCES
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(SENTENCES * 100)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    rows = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return hf_hub_download(REPOSITORY, "onnx/model.onnx"), rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="an ONNX or .twm file (default: MiniLM)")
    parser.add_argument("--input", metavar="ROWS.npz", help="the model's inputs")
    parser.add_argument("--output", metavar="RESULTS.npz", help="where to save its outputs")
    parser.add_argument("--address", help="of a Ray cluster (default: start a local one)")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of each worker")
    parser.add_argument("--batch-size", type=int, default=32)
    args = parser.parse_args()
    if (args.model is None) != (args.input is None):
        parser.error("--model and --input go together")

    source, rows = (args.model, dict(np.load(args.input))) if args.model else minilm()
    content = saved(source, {name: column[: args.batch_size] for name, column in rows.items()})
    with cluster(args.address) if args.address else local_ray(args.workers * args.threads):
        results = infer(content, rows, args.workers, args.threads, args.batch_size)
    for name, column in results.items():
        print(f"{name}: {column.dtype}{list(column.shape)}")
    if args.output:
        np.savez(args.output, **results)


if __name__ == "__main__":
    main()
