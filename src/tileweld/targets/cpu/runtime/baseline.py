"""What a compiler takes for granted of a CPU, by its own defaults or by flags in $CC such as -march=native."""

from __future__ import annotations

import platform
import re
from typing import Any

_ARCHITECTURES = {"__x86_64__": "x86_64", "__aarch64__": "aarch64"}
# The extensions that a compiler may use unasked, by their macros and as Linux spells them.
_ALIKE = (
    "ssse3 sse4a popcnt movbe bmi2 tbm gfni avx avx2 fma fma4 xop f16c "
    "avx512f avx512vl avx512bw avx512dq avx512cd avx512ifma avx512vbmi "
    "avx_vnni avx_ifma avx512_vnni avx512_vbmi2 avx512_bitalg avx512_vpopcntdq avx512_bf16 avx512_fp16"
)
_FEATURES = {
    **{f"__{name.replace('_', '').upper()}__": name for name in _ALIKE.split()},
    "__SSE4_1__": "sse4_1",
    "__SSE4_2__": "sse4_2",
    "__SSE3__": "pni",
    "__BMI__": "bmi1",
    "__LZCNT__": "abm",
    "__ARM_FEATURE_DOTPROD": "asimddp",
    "__ARM_FEATURE_ATOMICS": "atomics",
    "__ARM_FEATURE_FP16_VECTOR_ARITHMETIC": "asimdhp",
    "__ARM_FEATURE_SVE": "sve",
}


def baseline(macros: str) -> dict[str, Any]:
    """From the list of its predefined macros, as JSON."""
    defined = set(re.findall(r"#define (\w+)", macros))
    architecture = next((name for macro, name in _ARCHITECTURES.items() if macro in defined), platform.machine())
    return {"architecture": architecture, "features": [name for macro, name in _FEATURES.items() if macro in defined]}
