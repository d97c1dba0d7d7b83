/* One thread's share of a matmul: c[m, n] = a[m, k] @ b[k, n], for any m, n, k >= 0. Strides count elements.
 *
 * A is read in place, with unit stride along k. Neither operand needs more than its element's alignment, and
 * nothing before an operand's first element is read, nor past the aligned word that holds its last.
 *
 * C is scratch, aligned to 64 bytes, and is overwritten. c_row is a multiple of TW_LANES and at least n. The lanes
 * that round each row up to a whole vector are overwritten too, with values that mean nothing and may be NaN. */
#ifndef TW_CONTRACT_H
#define TW_CONTRACT_H
#include <stdint.h>

/* B is a run of whole panels from `pack`, best aligned to 64 bytes. The panels that follow it in memory are
 * prefetched, so a thread does well to take them next; they need not exist. */
void tw_contract_packed(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const float *panels,
                        float *c, int64_t c_row);

/* The same, for panels held in 16 bits and widened in registers. The arithmetic, and so the result, is the same. */
void tw_contract_packed_f16(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const uint16_t *panels,
                            float *c, int64_t c_row);
void tw_contract_packed_bf16(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const uint16_t *panels,
                             float *c, int64_t c_row);

/* Those three, and then c = min(max(c + bias, low), high) while the sums are in registers. n is a multiple of
 * TW_LANES, and C is any memory. The bias is one row, or NULL. */
typedef void tw_finished_product(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const void *panels,
                                 float *c, int64_t c_row, const float *bias, float low, float high);
tw_finished_product tw_contract_packed_finished, tw_contract_packed_f16_finished, tw_contract_packed_bf16_finished;

/* B is codes with a scale for each block, from `pack_blocks`. */
void tw_contract_packed_u8(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const uint8_t *panels,
                           float *c, int64_t c_row);

/* Each row of A is k activations as the blocks of `coded_block.h`, and B is 4-bit codes with a scale for each block. */
void tw_contract_packed_nibbles(int64_t m, int64_t n, int64_t k, const int8_t *a, int64_t a_row, const uint8_t *panels,
                                float *c, int64_t c_row);

/* B's element (p, j) is b[p * b_k + j * b_n]. Any strides work, and it is fast when either is 1. */
void tw_contract(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const float *b, int64_t b_k,
                 int64_t b_n, float *c, int64_t c_row);

/* The two for bf16 dot instructions, which take subnormal numbers for zero. */
void tw_contract_packed_pairs(int64_t m, int64_t n, int64_t k, const uint16_t *a, int64_t a_row,
                              const uint16_t *panels, float *c, int64_t c_row);
void tw_contract_pairs(int64_t m, int64_t n, int64_t k, const uint16_t *a, int64_t a_row, const uint16_t *b,
                       int64_t b_k, int64_t b_n, float *c, int64_t c_row);

/* The two for integers. They are exact, and wrap around as int32 does. */
void tw_contract_packed_i8(int64_t m, int64_t n, int64_t k, const uint8_t *a, int64_t a_row, const int8_t *panels,
                           int32_t *c, int64_t c_row);
void tw_contract_i8(int64_t m, int64_t n, int64_t k, const uint8_t *a, int64_t a_row, const int8_t *b, int64_t b_k,
                    int64_t b_n, int32_t *c, int64_t c_row);

/* The same on AMX. Those for float32 cut it into pieces of bf16, and are as exact. A thread that has called any of them
 * calls `tw_amx_end` before it turns to other work. */
__typeof__(tw_contract_packed) tw_amx_contract_packed;
__typeof__(tw_contract_packed_f16) tw_amx_contract_packed_f16, tw_amx_contract_packed_bf16;
__typeof__(tw_contract) tw_amx_contract;
__typeof__(tw_contract_packed_pairs) tw_amx_contract_packed_pairs;
__typeof__(tw_contract_pairs) tw_amx_contract_pairs;
__typeof__(tw_contract_packed_i8) tw_amx_contract_packed_i8;
__typeof__(tw_contract_i8) tw_amx_contract_i8;
void tw_amx_end(void);

/* The parts of the two for integers. k and a_row count words of A, and b_panel the bytes from a panel to the next. */
typedef void tw_word_product(int64_t m, int64_t n, int64_t k, const void *a, int64_t a_row, const void *b,
                             int64_t b_panel, int32_t *c, int64_t c_row, int adds, uintptr_t after);
tw_word_product tw_multiply_quads, tw_multiply_duos;
#endif
