// Reads plan.json, and evaluates its sizes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace runner {

using Shape = std::vector<int64_t>;

[[noreturn]] inline void Fail(const std::string& why) { throw std::runtime_error(why); }

inline std::string ReadFile(const std::string& path) {
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    if (!file || file.tellg() < 0 || file.tellg() == INT64_MAX) Fail("cannot read " + path);
    std::string bytes(file.tellg(), 0);
    if (!file.seekg(0).read(bytes.data(), bytes.size())) Fail("cannot read " + path);
    return bytes;
}

struct Cursor {
    const char* at;

    bool Take(const char* word) {
        at += strspn(at, " \t\r\n");
        return !strncmp(at, word, strlen(word)) && (at += strlen(word));
    }
    void Expect(const char* word) {
        if (!Take(word)) Fail(std::string("the plan is damaged: ") + word + " is missing. Export it again");
    }
};

struct Json {
    enum { NONE, NUMBER, TEXT, LIST } kind = NONE;  // a bool is a number, and an object is a list with keys
    long double number = 0;
    std::string text, key;  // escapes stay, except those of quotes and backslashes
    std::vector<Json> items;

    explicit Json(Cursor&& in) : Json(in) {}
    explicit Json(Cursor& in) {
        if (const bool has_keys = in.Take("{"); has_keys || in.Take("[")) {
            for (kind = LIST; !in.Take(has_keys ? "}" : "]"); in.Take(",")) {
                const std::string name = has_keys ? Json(in).text : "";
                if (has_keys) in.Expect(":");
                items.emplace_back(in).key = name;
            }
        } else if (in.Take("\"")) {
            for (kind = TEXT; *in.at && *in.at != '"'; text += *in.at++) {
                in.at += *in.at == '\\' && (in.at[1] == '"' || in.at[1] == '\\');
            }
            in.Expect("\"");
        } else if (!in.Take("null")) {
            kind = NUMBER, number = in.Take("true");
            if (number || in.Take("false")) return;
            char* end;
            number = strtold(in.at, &end);
            if (end == in.at) in.Expect("a value");
            in.at = end;
        }
    }

    const Json* Find(const std::string& name) const {
        const auto found = std::find_if(begin(), end(), [&](const Json& item) { return item.key == name; });
        return found == end() ? nullptr : &*found;
    }
    const Json& operator[](const std::string& name) const {
        if (const Json* found = Find(name)) return *found;
        Fail("the plan is damaged: it has no " + name + ". Export it again");
    }
    bool Lists(const std::string& word) const {
        return std::any_of(begin(), end(), [&](const Json& item) { return item.text == word; });
    }
    const Json* begin() const { return items.data(); }
    const Json* end() const { return items.data() + items.size(); }
};

struct Sizes : std::map<std::string, int64_t> {
    const Json* named;  // expressions that others refer to
};

// Python's integer expressions, as far as a plan uses them.
struct Expression {
    Cursor in;
    const Sizes& sizes;
    std::map<std::string, int64_t>& known;  // of the named ones

    int64_t Sum() {
        for (int64_t value = Product();;) {
            const int sign = in.Take("+") ? 1 : -in.Take("-");
            if (!sign) return value;
            if (__builtin_add_overflow(value, sign * Product(), &value)) Fail("the inputs' sizes are too large");
        }
    }
    int64_t Product() {
        for (int64_t value = Factor();;) {
            if (in.Take("*")) {
                if (__builtin_mul_overflow(value, Factor(), &value)) Fail("the inputs' sizes are too large");
            } else if (in.Take("//")) {
                const int64_t by = Factor();
                value = by ? value / by - (value % by && (value < 0) != (by < 0)) : 0;
            } else {
                return value;
            }
        }
    }
    int64_t Factor() {
        if (in.Take("-")) return -Factor();
        const int pick = in.Take("min(") ? -1 : in.Take("max(");
        if (pick || in.Take("(")) {
            int64_t value = Sum();
            while (in.Take(",")) value = pick < 0 ? std::min(value, Sum()) : std::max(value, Sum());
            return in.Expect(")"), value;
        }
        std::string word;
        while (isalnum(*in.at) || *in.at == '_') word += *in.at++;
        if (isdigit(word[0])) return std::stoll(word);
        if (sizes.count(word)) return sizes.at(word);
        if (known.count(word)) return known.at(word);
        return known[word] = Expression{{(*sizes.named)[word].text.c_str()}, sizes, known}.Sum();
    }
};

inline int64_t Evaluate(const Json& size, const Sizes& sizes) {
    std::map<std::string, int64_t> known;
    return size.kind == Json::TEXT ? Expression{{size.text.c_str()}, sizes, known}.Sum() : int64_t(size.number);
}

inline Shape ShapeOf(const Json& shape, const Sizes& sizes) {
    Shape found;
    for (const Json& size : shape) found.push_back(Evaluate(size, sizes));
    return found;
}

}  // namespace runner
