"""Fourier transforms against NumPy's, which onnx.reference calls."""

import numpy as np
import pytest
from onnx_sketch import Sketch, by_onnxruntime, by_reference, normal

import tileweld


def test_transforms_of_fixed_lengths():
    s = Sketch(20)
    real, pairs = s.input(normal(3, 20, 11, 1), ["n", 20, 11, 1]), s.input(normal(3, 20, 11, 2), ["n", 20, 11, 2])
    s.output("DFT", real, onesided=1)
    s.output("DFT", real, 24, 1, inverse=1)
    s.output("DFT", pairs, 5)
    s.output("DFT", pairs, None, 1, inverse=1, onesided=1)
    s.output("DFT", pairs, 9, inverse=1, onesided=1)
    s.output("DFT", pairs, 600, 1)
    s.check(by_reference)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-13)])
def test_one_build_transforms_every_length(dtype, tolerance):
    s = Sketch(17)
    x = s.input(normal(2, 8, 2, dtype=dtype), ["rows", "length", 2])
    s.output("DFT", x)
    s.output("DFT", x, inverse=1)
    s.output("DFT", x, inverse=1, onesided=1)
    model = tileweld.compile(s.model(), strict=True)
    for length in [*range(2, 40), 143, 1000, 1009, 4096, 100_003]:  # the last would take 10^10 steps as a product
        pairs = normal(3, length, 2, dtype=dtype)
        z = pairs[..., 0].astype(np.float64) + 1j * pairs[..., 1].astype(np.float64)
        forward, back, real = model.run({x: pairs})
        for got, want in (
            (forward @ [1, 1j], np.fft.fft(z)),
            (back @ [1, 1j], np.fft.ifft(z)),
            (real[..., 0], np.fft.irfft(z)),
        ):
            assert got.shape == want.shape
            assert np.abs(got - want).max() <= tolerance * np.abs(want).max(), length


def test_short_time_transforms_and_mel_filters():
    s = Sketch(17)
    x = s.input(normal(2, 1500, 1), ["batch", "samples", 1])
    s.output("STFT", x, 5, normal(20), 20)
    s.output("STFT", s.step("Squeeze", x, [2]), 160, normal(128))
    s.output("STFT", x, 256, None, 1024, onesided=0)
    s.output("STFT", s.step("Concat", x, s.step("Neg", x), axis=2), 7, None, 16, onesided=0)
    s.output("MelWeightMatrix", 40, 400, 16000, 20.0, 7600.0)
    s.check(by_onnxruntime, {x: normal(1, 1024, 1)}, atol=1e-3)
    with pytest.raises(tileweld.TileweldError, match="its signal only 1000"):
        tileweld.compile(s.model()).run({x: normal(1, 1000, 1)})


def test_the_middle_result_has_a_phase_where_its_real_part_cancels() -> None:
    s = Sketch()
    s.output("DFT", s.input(np.ones((1, 20, 1), np.float32)), onesided=1)
    real, imaginary = s.run()[0][0, -1]
    assert real == 0 and 0 < abs(imaginary) < 1e-12
