#include "translate.h"

#include "inline_asm.h"
#include "tokens.h"

namespace doubles::compiler {
namespace {

// More than any device lets a block ask for.
constexpr int dynamic_shared_capacity = 256 << 10;

class Translator {
public:
    Translator(const std::string& source, const Target& target)
        : tokens_(tokenize(source)), target_(target) {}

    std::string run() {
        for (std::size_t at = 0; at < tokens_.size(); ++at) {
            const std::string word = tokens_[at].text;
            if (word == "{") {
                scopes_.push_back(scope_opened_at(at));
            } else if (word == "}" && scopes_.size() > 1) {
                scopes_.pop_back();
            } else if (word == "__global__") {
                kernel(at);
            } else if (word == "__launch_bounds__") {
                replace(tokens_, at, closing(tokens_, at + 1) + 1, "");
            } else if (word == "__shared__") {
                shared(at);
            } else if (word == "asm" || word == "__asm__" || word == "__asm") {
                translate_asm(tokens_, at, target_);
            }
        }
        std::string text;
        for (const Token& token : tokens_) text += token.before + token.text;
        return text + "\n#line 1 \"module\"\n" + epilogue();
    }

private:
    enum class Scope { of_namespace, of_c_linkage, other };

    const std::string& text(std::size_t at) const {
        if (at + 1 >= tokens_.size()) throw CompileError("the source ends inside a declaration");
        return tokens_[at].text;
    }

    std::size_t start_of_declaration(std::size_t at) const {
        while (at > 0 && !is_one_of(text(at - 1), "; { }")) --at;
        return at;
    }

    // The index of `word` from `begin` up to `end`, or `end`.
    std::size_t find(const char* word, std::size_t begin, std::size_t end) const {
        while (begin < end && text(begin) != word) ++begin;
        return begin;
    }

    Scope scope_opened_at(std::size_t at) const {
        if (at > 0 && text(at - 1) == "\"C\"") return Scope::of_c_linkage;
        return find("namespace", start_of_declaration(at), at) < at ? scopes_.back() : Scope::other;
    }

    void kernel(std::size_t at) {
        const std::size_t start = start_of_declaration(at);
        if (scopes_.back() != Scope::of_c_linkage && find("\"C\"", start, at) == at) {
            throw CompileError("the doubles take only kernels that are extern \"C\"");
        }
        tokens_[at].text.clear();
        std::string name, bounds;
        for (; text(at) != "{"; ++at) {
            if (text(at) == ";") return;
            if (text(at) != "(") continue;
            const std::size_t end = closing(tokens_, at);
            if (text(at - 1) == "__launch_bounds__") {
                bounds = ", " + join(tokens_, at + 1, end);
            } else if (text(at - 1) != "__attribute__") {
                name = text(at - 1);
            }
            at = end;
        }
        // Right after the body, where the names in the bounds are in scope.
        const std::string record = "fibers_kernel_" + name;
        tokens_[closing(tokens_, at) + 1].before.insert(
            0, " extern \"C\" const ::fibers::Kernel " + record + " = ::fibers::Entry<" + name +
                   ">::kernel(\"" + name + "\"" + bounds + ");");
        records_.push_back(record);
    }

    void shared(std::size_t at) {
        const std::size_t start = start_of_declaration(at);
        std::size_t end = at;
        while (text(end) != ";") ++end;
        tokens_[at].text.clear();
        const std::size_t is_static = find("static", start, end);
        const std::size_t is_extern = find("extern", start, end);
        if (is_static < end) tokens_[is_static].text.clear();
        if (is_extern < end) tokens_[is_extern].text.clear();
        // g++ wants the storage class after any alignas.
        for (++at; text(at) == "alignas";) at = closing(tokens_, at + 1) + 1;
        if (is_extern == end) {
            tokens_[at].before += " static __thread ";
            return;
        }

        has_dynamic_shared_ = true;
        std::size_t name = at;
        while (name < end && (text(name + 1) != "[" || text(name + 2) != "]")) ++name;
        if (name == end) throw CompileError("an extern __shared__ array must have no size");
        if (scopes_.back() == Scope::other) {
            // g++ ignores the assembler name of a declaration inside a template.
            replace(tokens_, name, name + 3, "(*const " + text(name) + ")");
            tokens_[end].before += " = ::fibers::AnyPointer{fibers_dynamic_shared}";
        } else {
            tokens_[at].before += " extern __thread ";
            tokens_[end].before += " __asm__(\"fibers_dynamic_shared\")";
        }
    }

    std::string epilogue() const {
        std::string text, list;
        for (const std::string& record : records_) {
            text += "extern \"C\" const fibers::Kernel " + record + ";\n";
            list += "&" + record + ", ";
        }
        // A module's variable is also how its other shared memory is found, so there always is one.
        const int capacity = has_dynamic_shared_ ? dynamic_shared_capacity : 16;
        return text + "alignas(128) __thread char fibers_dynamic_shared[" +
               std::to_string(capacity) + "];\n" +
               "static const fibers::Kernel* const fibers_kernels[] = {" + list + "nullptr};\n" +
               "static fibers::Module fibers_module = {\"" + target_.architecture +
               "\", FIBERS_WARP_SIZE, " + std::to_string(records_.size()) + R"(, fibers_kernels,
    [] { return +fibers_dynamic_shared; }, sizeof fibers_dynamic_shared,
    [](unsigned kernel, const doubles::Block* block) {
        fibers::run_block(fibers_module, kernel, *block);
    }};
extern "C" __attribute__((visibility("default"))) const doubles::Image* doubles_image() {
    return fibers::describe(fibers_module);
}
)";
    }

    Tokens tokens_;
    const Target& target_;
    std::vector<Scope> scopes_{Scope::of_namespace};
    std::vector<std::string> records_;
    bool has_dynamic_shared_ = false;
};

}  // namespace

std::string translate(const std::string& source, const Target& target) {
    return Translator(source, target).run();
}

}  // namespace doubles::compiler
