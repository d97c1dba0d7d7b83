// Arrays on the host, and NumPy's files of them.
#pragma once

#include <cmath>

#include "document.h"

namespace runner {

inline int64_t Width(const std::string& dtype) {
    return dtype == "bool" ? 1 : std::stoi(dtype.substr(dtype.find_first_of("0123456789"))) / 8;
}

inline int64_t Count(const Shape& shape) {
    int64_t count = 1;
    for (int64_t size : shape) {
        if (size < 0 || __builtin_mul_overflow(count, size, &count) || count >> 56) Fail("an array is too large");
    }
    return count;
}

inline std::string Text(const Shape& shape) {
    std::string text;
    for (int64_t size : shape) text += std::to_string(size) + ",";
    return "(" + text + ")";
}

struct Array {
    std::string dtype;  // as NumPy calls it
    Shape shape;
    std::string bytes;

    bool IsFloat() const { return dtype.find("float") != dtype.npos; }

    long double operator[](int64_t index) const {
        const int width = Width(dtype), spare = 64 - 8 * width;
        uint64_t bits = 0;
        memcpy(&bits, &bytes[index * width], width);
        if (dtype[0] == 'i') return int64_t(bits << spare) >> spare;
        if (!IsFloat()) return bits;
        const int digits = dtype[0] == 'b' ? 7 : width == 2 ? 10 : width == 4 ? 23 : 52;
        const int top = (1 << (8 * width - 1 - digits)) - 1, exponent = bits >> digits & top;
        const uint64_t one = uint64_t(1) << digits, fraction = bits & (one - 1);
        const long double size = exponent == top ? (fraction ? NAN : INFINITY)
            : ldexpl(fraction + (exponent ? one : 0), std::max(exponent, 1) - top / 2 - digits);
        return bits >> (8 * width - 1) ? -size : size;
    }
};

inline std::string TypeCode(const std::string& dtype) {
    return (dtype == "bfloat16" ? 'V' : dtype[0]) + std::to_string(Width(dtype));
}

inline Array ReadNpy(const std::string& path, const std::string& dtype) {
    const std::string file = ReadFile(path);
    const size_t end = file.find('\n', 10);
    const std::string head = file.substr(0, end);
    const size_t shape = head.find("'shape': (");
    if (file.compare(0, 6, "\x93NUMPY") || end == file.npos || shape == head.npos) Fail(path + " is no .npy file");
    const auto has = [&](const std::string& words) { return head.find(words) != head.npos; };
    if (!has(TypeCode(dtype) + "'") || has("'>") || !has("'fortran_order': False")) {
        Fail(path + " has to hold little-endian " + dtype + " in row-major order");
    }
    Array array{dtype, {}, file.substr(end + 1)};
    for (Cursor in{&head[shape + 10]}; in.Take("") && isdigit(*in.at); in.Take(",")) {
        array.shape.push_back(strtoll(in.at, const_cast<char**>(&in.at), 10));
    }
    if (int64_t(array.bytes.size()) != Count(array.shape) * Width(dtype)) Fail(path + " is not as long as its shape");
    return array;
}

inline void WriteNpy(const std::string& path, const Array& array) {
    std::string head = "{'descr': '<" + TypeCode(array.dtype) + "', 'fortran_order': False, 'shape': ";
    head += Text(array.shape) + "}";
    head += std::string(63 - (head.size() + 10) % 64, ' ') + "\n";
    std::ofstream file(path, std::ios::binary);
    file << "\x93NUMPY\x01" << '\0' << char(head.size()) << char(head.size() >> 8) << head << array.bytes;
    if (!file.flush()) Fail("cannot write " + path);
}

}  // namespace runner
