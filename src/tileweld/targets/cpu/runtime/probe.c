/* What toolchain.py has clang translate, to see whether it keeps to IEEE arithmetic. */
float tw_probe(float a, float b, float c) { return a * b + c; }
