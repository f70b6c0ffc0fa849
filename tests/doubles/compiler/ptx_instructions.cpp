// What each PTX instruction does, as C++.
#include <initializer_list>

#include "ptx.h"

namespace doubles::compiler::ptx {
namespace {

using std::string;
using std::to_string;
using Codes = std::vector<string>;

const string integer_types = "b16 u16 s16 b32 u32 s32 b64 u64 s64";
const string register_types = integer_types + " f32 f64";
const string cache_hints =
    "L1::evict_normal L1::evict_first L1::evict_last L1::evict_unchanged L1::no_allocate";
const string prefetch_sizes = "L2::64B L2::128B L2::256B";

string list(const Codes& codes) {
    string text;
    for (const string& code : codes) text += (text.empty() ? "" : ", ") + code;
    return text;
}

string call(const string& function, const Codes& arguments) {
    return "::fibers::" + function + "(" + list(arguments) + ")";
}

string unsigned_type(int bits) { return "::fibers::u" + to_string(bits); }

// Extends the sign if `type` has one.
string as_integer(const string& type, const string& code) {
    const int bits = bits_of(type);
    const string unused = to_string(64 - bits);
    return type[0] == 's' ? "(long(" + code + " << " + unused + ") >> " + unused + ")"
                          : unsigned_type(bits) + "(" + code + ")";
}

string pointer(Instruction& in, std::size_t index, int bytes) {
    const string space = in.take("global shared shared::cta");
    const string kind = space.empty() ? "generic" : space == "global" ? "global" : "shared";
    return "char* fibers_at = " +
           call(kind + "_pointer", {in.address(index, kind == "shared"), to_string(bytes)}) + "; ";
}

string word(const string& address, int bytes, const string& scope) {
    const string name = scope == "sys" ? "system" : scope == "cta" ? "block" : "device";
    return "{" + address + ", " + to_string(bytes) + ", ::fibers::Scope::" + name + "}";
}

string load_or_store(Instruction& in, bool is_load) {
    in.need_operands(2);
    const string order =
        in.take(string("weak volatile relaxed ") + (is_load ? "acquire" : "release"));
    const bool is_weak = order.empty() || order == "weak";
    const string scope = is_weak ? "" : order == "volatile" ? "sys" : in.need("cta gpu sys");
    if (order == "relaxed" && scope == "sys") in.take("mmio");
    if (is_weak) in.take(is_load ? "ca cg cs lu cv" : "wb cg cs wt");
    if (is_weak && is_load) in.take("nc");
    if (order != "volatile") in.take(cache_hints);
    if (is_load) in.take(prefetch_sizes);
    if (!is_weak) in.need_volatile();
    if (order == "acquire" || order == "release") in.need_memory_clobber();

    const string vector = in.take("v2 v4");
    const int count = vector.empty() ? 1 : vector[1] - '0';
    const string type = in.need("b8 u8 s8 " + register_types);
    const int bytes = bits_of(type) / 8;
    if (count * bytes > 16) in.need_capability(100);
    const Codes values =
        is_load ? in.results(0, count, type, true) : in.sources(1, count, type, true);
    const string of_type = "<" + unsigned_type(bytes * 8) + ">";
    string code = pointer(in, is_load, count * bytes);
    // A vector is not one atomic access, and only its first word counts as a poll.
    for (int i = 0; i < count; ++i) {
        const string at = "fibers_at + " + to_string(i * bytes);
        const bool is_plain = is_weak || i > 0;
        if (is_load) {
            const string loaded = is_plain ? call("ptx::load" + of_type, {at})
                                           : call("atomic_load", {word(at, bytes, scope)});
            code += values[i] + " = " + as_integer(type, loaded) + "; ";
        } else {
            code += (is_plain ? call("ptx::store" + of_type, {at, values[i]})
                              : call("atomic_store", {word(at, bytes, scope), values[i]})) +
                    "; ";
        }
    }
    return code;
}

string atomic(Instruction& in, bool has_result) {
    const string order =
        in.take(has_result ? "relaxed acquire release acq_rel" : "relaxed release");
    if (!order.empty() && order != "relaxed") in.need_memory_clobber();
    in.need_volatile();
    const string scope = in.take("cta gpu sys");
    const string op = in.need(string("add min max and or xor") + (has_result ? " exch cas" : ""));
    const bool is_extreme = op == "min" || op == "max";
    const string type = in.need(op == "add"  ? "u32 s32 u64 f32 f64"
                                : is_extreme ? "u32 s32 u64 s64"
                                             : "b32 b64");
    const string update = op == "exch"                ? "exchange"
                          : op == "cas"               ? "compare_exchange"
                          : op == "add" || is_extreme ? op
                                                      : "bit_" + op;
    const string number = type[0] == 'f'   ? "floating"
                          : type[0] == 's' ? "signed_integer"
                                           : "unsigned_integer";
    const std::size_t last = has_result + 1 + (op == "cas");
    in.need_operands(last + 1);
    const int bytes = bits_of(type) / 8;
    return pointer(in, has_result, bytes) + (has_result ? in.result(0, type) + " = " : "") +
           call("atomic_update", {word("fibers_at", bytes, scope), "::fibers::Update::" + update,
                                  "::fibers::Number::" + number, in.source(last, type),
                                  op == "cas" ? in.source(2, type) : "0"}) +
           ";";
}

string fence(Instruction& in, bool is_membar) {
    in.need_operands(0);
    in.need_memory_clobber();
    in.need(is_membar ? "cta gl sys" : "cta gpu sys");
    return is_membar || in.take("sc acq_rel") == "sc" ? "__threadfence();"
                                                      : call("ptx::fence", {}) + ";";
}

string copy_async(Instruction& in) {
    in.need_capability(80);
    in.need("async");
    const string kind = in.need("commit_group wait_group wait_all ca cg");
    const string commit = call("commit_copies", {}) + ";";
    if (kind != "ca" && kind != "cg") {
        in.need_operands(kind == "wait_group");
        if (kind == "commit_group") return commit;
        return kind == "wait_all" ? commit + call("await_copies", {"0"}) + ";"
                                  : call("await_copies", {in.constant(0)}) + ";";
    }
    in.need("shared shared::cta");
    in.need("global");
    in.take(prefetch_sizes);
    const string bytes = in.constant(2);
    const bool has_source_size = in.operand_count() > 3;
    in.need_operands(3 + has_source_size);
    const string smaller = kind == "ca" ? " || " + bytes + " == 8 || " + bytes + " == 4" : "";
    return "static_assert(" + bytes + " == 16" + smaller +
           ", \"cp.async cannot copy this size\"); " +
           call("copy_async", {in.address(0, true), in.address(1, false), bytes,
                               has_source_size ? in.source(3, "u32") : bytes}) +
           ";";
}

string assign_each(const Codes& results, const string& array) {
    string code;
    for (std::size_t i = 0; i < results.size(); ++i) {
        code += results[i] + " = " + array + "[" + to_string(i) + "]; ";
    }
    return code;
}

string load_matrices(Instruction& in) {
    in.need_capability(75);
    in.need_operands(2);
    for (const char* modifier : {"sync", "aligned", "m8n8", "b16"}) in.need(modifier);
    const int count = in.need("x1 x2 x4")[1] - '0';
    const string row = in.take("shared shared::cta").empty()
                           ? call("shared_offset", {"(char*)(" + in.address(1, false) + ")"})
                           : in.address(1, true);
    return "::fibers::u32 fibers_loaded[4]; " +
           call("load_matrices", {"fibers_loaded", to_string(count),
                                  in.take("trans").empty() ? "false" : "true", row, "__LINE__"}) +
           "; " + assign_each(in.results(0, count, "b32"), "fibers_loaded");
}

string mma(Instruction& in) {
    in.need_capability(80);
    in.need_operands(4);
    // The order of these says which matrix each is about.
    for (const char* modifier : {"sync", "aligned", "m16n8k16", "row", "col", "f32"}) {
        in.need_next(modifier);
    }
    const string element = in.need_next("f16 bf16");
    in.need_next(element);
    in.need_next("f32");
    Codes registers;
    for (const Codes& fragment :
         {in.sources(1, 4, "u32"), in.sources(2, 2, "u32"), in.sources(3, 4, "f32")}) {
        for (const string& code : fragment) registers.push_back(call("u32", {code}));
    }
    return "::fibers::MmaFragments fibers_fragments{" + list(registers) + "}; " +
           call("mma_m16n8k16", {"::fibers::Element::" + element, "fibers_fragments", "__LINE__"}) +
           "; " + assign_each(in.results(0, 4, "f32"), "fibers_fragments.c");
}

string convert(Instruction& in) {
    const bool rounds = !in.take("rn").empty();
    const string to = in.need(rounds ? "f16 bf16 f16x2 bf16x2" : "f32 u16 u32 u64 s16 s32 s64");
    const string from = in.need(rounds        ? "f32"
                                : to == "f32" ? "f16 bf16"
                                              : "u16 u32 u64 s16 s32 s64");
    const bool is_pair = to.find('x') != string::npos;
    if (is_pair || to == "bf16" || from == "bf16") in.need_capability(80);
    in.need_operands(2 + is_pair);
    const string assign = in.result(0, to) + " = ";
    if (!rounds && to != "f32")
        return assign + as_integer(to, as_integer(from, in.source(1, from))) + ";";
    const auto converted = [&](std::size_t index) {
        return call("ptx::" + to.substr(0, to.find('x')) + "_from_" + from,
                    {in.source(index, from)});
    };
    // The first of a pair goes to the upper half.
    return assign + converted(1) + (is_pair ? " << 16 | " + converted(2) : "") + ";";
}

string convert_address(Instruction& in) {
    in.need_operands(2);
    in.need("to");
    const bool is_shared = in.need("global shared shared::cta") != "global";
    const string address = in.source(1, in.need("u64"));
    return in.result(0, "u64") + " = " +
           (is_shared ? call("shared_offset", {"(char*)" + address}) : address) + ";";
}

// Also packs a vector into a register and unpacks one, lowest bits first.
string move(Instruction& in) {
    in.need_operands(2);
    const string type = in.need(register_types);
    const int to = in.length(0), from = in.length(1), bits = bits_of(type);
    const auto part = [&](int count) { return count == 1 ? type : "b" + to_string(bits / count); };
    const Codes results = in.results(0, to, part(to)), sources = in.sources(1, from, part(from));
    string code = "const ::fibers::u64 fibers_whole = 0";
    for (int i = 0; i < from; ++i) {
        code += " | " + call("u64", {as_integer("b" + to_string(bits / from), sources[i])}) +
                " << " + to_string(i * bits / from);
    }
    for (int i = 0; i < to; ++i) {
        code += "; " + results[i] + " = " + unsigned_type(bits / to) + "(fibers_whole >> " +
                to_string(i * bits / to) + ")";
    }
    return code + ";";
}

string set_predicate(Instruction& in) {
    in.need_operands(3);
    const string test = in.need("eq ne lt le gt ge");
    const string type = in.need(integer_types);
    const string sign = test == "eq" ? "=="
                        : test == "ne"
                            ? "!="
                            : string(test[0] == 'l' ? "<" : ">") + (test[1] == 'e' ? "=" : "");
    return in.result(0, "pred") + " = " + as_integer(type, in.source(1, type)) + sign +
           as_integer(type, in.source(2, type)) + ";";
}

}  // namespace

string emit(Instruction& in) {
    const string name = in.need_next(
        "ld st atom red fence membar cp ldmatrix mma cvt cvta mov setp nanosleep trap");
    if (name == "ld" || name == "st") return load_or_store(in, name == "ld");
    if (name == "atom" || name == "red") return atomic(in, name == "atom");
    if (name == "fence" || name == "membar") return fence(in, name == "membar");
    if (name == "cp") return copy_async(in);
    if (name == "ldmatrix") return load_matrices(in);
    if (name == "mma") return mma(in);
    if (name == "cvt") return convert(in);
    if (name == "cvta") return convert_address(in);
    if (name == "mov") return move(in);
    if (name == "setp") return set_predicate(in);
    in.need_operands(name == "nanosleep");
    if (name == "trap") return call("trap", {}) + ";";
    in.need_capability(70);
    in.source(0, in.need("u32"));
    return call("relax", {}) + ";";
}

}  // namespace doubles::compiler::ptx
