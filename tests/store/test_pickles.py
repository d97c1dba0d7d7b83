"""A pickle names only public things, and one of release 0.1.0 can be migrated."""

import lzma
import pickle
import pickletools
from pathlib import Path

import migrate_pickle
import numpy as np
import pytest
from tiny_models import WEIGHTS, check, control, external, feeds, lookup, save

import tileweld
import tileweld.onnxruntime as ort
from tileweld.ascend import Chip


def modules_in(thing):
    texts = (argument for _, argument, _ in pickletools.genops(pickle.dumps(thing)) if isinstance(argument, str))
    return {text for text in texts if text.startswith("tileweld")}


def test_a_pickle_holds_no_internal_path(tmp_path):
    model, chip = tileweld.compile(control()), Chip.named("Ascend910B1", cores=4)
    model.save(tmp_path / "model.twm", isa="portable")
    things = [model, tileweld.compile(control(), target=chip), chip, tileweld.load(tmp_path / "model.twm")]
    things += [ort.InferenceSession(x) for x in (control().SerializeToString(), tmp_path / "model.twm")]
    assert modules_in(things) == {"tileweld", "tileweld.ascend", "tileweld.onnxruntime"}


def test_a_loaded_model_keeps_the_keywords_that_replaced_its_files(tmp_path):
    tileweld.compile(control()).save(tmp_path / "model.twm", isa="portable")
    model = pickle.loads(pickle.dumps(tileweld.compile(tmp_path / "model.twm", shapes={"rows": 3})))
    assert model.inputs[0].shape == (3, 8)


def test_a_model_that_needs_no_variant_is_pickled_after_its_file_has_gone(tmp_path):
    model = tileweld.compile(path := save(lookup(), tmp_path / "model.onnx"))
    path.unlink()
    check(pickle.loads(pickle.dumps(model)), {"tokens": np.array([2, 0])}, WEIGHTS[[2, 0]])


@pytest.mark.parametrize("opening", [tileweld.compile, ort.InferenceSession])
def test_external_data_has_to_be_unchanged(opening, tmp_path):
    save(WEIGHTS.tobytes(), tmp_path / "weights.bin")
    pickled = pickle.dumps(opening(save(external(), tmp_path / "model.onnx")))
    if opening is tileweld.compile:
        check(pickle.loads(pickled), feeds())
    save((-WEIGHTS).tobytes(), tmp_path / "weights.bin")
    with pytest.raises(tileweld.TileweldError, match="has changed since"):
        pickle.loads(pickled)


def test_a_pickle_of_release_0_1_0_is_migrated():
    with lzma.open(Path(__file__).with_name("release_0_1_0.pickle.xz")) as file:
        things = pickle.loads(pickle.dumps(migrate_pickle.load(file)))
    x = np.arange(3, dtype=np.float32)
    session = things.pop("session")
    assert session.get_session_options().intra_op_num_threads == 1
    results = [session.run(None, {"x": x}), *(things[name].run({"x": x}) for name in ("compiled", "chip", "loaded"))]
    assert np.array_equal(results, [[-x]] * 4)
    assert "Ascend910B1" in repr(things["chip"])
    with pytest.raises(tileweld.TileweldError, match="above 9"):
        things["compiled"].run({"x": np.zeros(10, np.float32)})
