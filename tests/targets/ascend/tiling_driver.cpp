// Calls AutofuseTiling for each line of "cores ub_bytes sizes...", and prints all that it decided as one line.
#include <stdio.h>

#include "tiling_func.cpp"

template <class... Sizes>
int64_t Call(AutofuseTilingData *t, uint64_t *workspace, uint32_t *blocks, const uint32_t *in, Sizes... sizes) {
    if constexpr (sizeof...(sizes) == ARGUMENTS) return AutofuseTiling(sizes..., t, workspace, blocks, in[0], in[1]);
    else return Call(t, workspace, blocks, in, sizes..., in[2 + sizeof...(sizes)]);
}

template <class... Numbers>
void Print(Numbers... numbers) {
    (printf("%lld,", static_cast<long long>(numbers)), ...);
}

int main() {
    for (uint32_t in[2 + ARGUMENTS];;) {
        for (uint32_t &value : in)
            if (scanf("%u", &value) != 1) return GetTilingDataSize() != sizeof(AutofuseTilingData);
        AutofuseTilingData t = {};
        uint64_t workspace = 0;
        uint32_t blocks = 0;
        printf("[");
        Print(Call(&t, &workspace, &blocks, in));
        Print(t.get_tiling_key(), t.cycles, blocks, t.get_block_dim(), workspace);
        printf("[");
        for (int64_t offset : t.workspace_offset) Print(offset);
        printf("],");
        for (const AutofusePhaseTiling &phase : t.phases) {
            printf("[[");
            for (int64_t size : phase.sizes) Print(size);
            printf("],[");
            for (int64_t factors : phase.factors) Print(factors);
            printf("],");
            Print(phase.tiles, phase.tiles_per_core, phase.cores, phase.first_core, phase.wave, phase.ub_bytes);
            printf("],");
        }
        printf("]\n");
    }
}
