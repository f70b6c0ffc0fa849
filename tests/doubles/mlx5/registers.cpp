// Doorbell registers: handing them out as libmlx5 does, and catching the stores to them.
#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <csignal>

#include "mlx5/objects.h"
#include "machine.h"

namespace doubles::devx {
namespace {

// MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED, which older headers lack.
constexpr uint32_t dedicated_type = 1u << 31;

constexpr size_t page_bytes = 1 << MLX5_ADAPTER_PAGE_SHIFT, most_pages = 4096;
// A page has four buffers from this offset. A BlueFlame register is two of them.
constexpr size_t first_buffer = 0x800, buffer_bytes = 256, buffers_per_page = 4;

uintptr_t zone = 0;
int pipe_ends[2] = {-1, -1};
struct sigaction earlier_action;

RegisterPage* pages[most_pages];
// By page, a bit for each buffer that is allocated.
std::atomic<uint8_t> allocated[most_pages];

uint8_t buffers_in(uintptr_t start, size_t bytes) {
    size_t first = (start % page_bytes - first_buffer) / buffer_bytes;
    size_t last = (start % page_bytes - first_buffer + bytes - 1) / buffer_bytes;
    return first <= last && last < buffers_per_page ? (2 << last) - (1 << first) : 0;
}

bool is_allocated(uintptr_t start, size_t bytes) {
    size_t page = (start - zone) / page_bytes;
    uint8_t buffers = buffers_in(start, bytes);
    return zone && page < most_pages && buffers && (allocated[page] & buffers) == buffers;
}

size_t register_bytes(uint32_t type) {
    return type == MLX5DV_UAR_ALLOC_TYPE_BF ? 2 * buffer_bytes : buffer_bytes;
}

struct Register : Object {
    static constexpr const char* noun = "doorbell register";

    Register(RegisterPage& page, uintptr_t address) : Object(noun), page(page) {
        depend_on(page);
        handle.reg_addr = reinterpret_cast<void*>(address);
        handle.base_addr = reinterpret_cast<void*>(address - address % page_bytes);
        handle.page_id = page.id;
        allocated[page.index] |= buffers();
    }

    ~Register() { allocated[page.index] &= ~buffers(); }

    uint8_t buffers() const {
        return buffers_in(reinterpret_cast<uintptr_t>(handle.reg_addr), register_bytes(page.type));
    }

    RegisterPage& page;
    mlx5dv_devx_uar handle{};
    int holders = 1;
};

// Each context's one register of the type NC, and the count of all others.
auto& common_registers = *new std::map<const Object*, Register*>;
long long own_registers = 0;

void on_fault(int number, siginfo_t* info, void* context) {
    auto address = reinterpret_cast<uintptr_t>(info->si_addr);
    if (info->si_code == SEGV_ACCERR && address - zone < most_pages * page_bytes) {
        if (auto word = skip_store(context)) return ring(pipe_ends[1], {address, *word});
        report_broken_rule("the CPU used a NIC's register, but not by one store of 64 bits");
    }
    // A fault comes again, to whoever had it before.
    sigaction(number, &earlier_action, nullptr);
    if (info->si_code <= 0) raise(number);
}

void advance(bool has_doorbells) {
    if (has_doorbells) take_doorbells();
    QueuePair::fetch_for_all();
}

void set_up() {
    if (zone) return;
    if (!nic::start_engine()) refuse(errno);
    if (pipe_ends[0] < 0 && pipe2(pipe_ends, O_CLOEXEC) != 0) refuse(errno);
    fcntl(pipe_ends[0], F_SETFL, O_NONBLOCK);
    void* mapped =
        mmap(nullptr, most_pages * page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) refuse(ENOMEM);
    zone = reinterpret_cast<uintptr_t>(mapped);
    struct sigaction action{};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &earlier_action);
    nic::add_front(pipe_ends[0], advance);
}

Register* add_register(Context& context, uint32_t type) {
    set_up();
    size_t bytes = register_bytes(type);
    auto first_in = [](size_t page) { return zone + page * page_bytes + first_buffer; };
    for (RegisterPage* page : pages) {
        if (!page || page->type != type || &page->root() != &context) continue;
        for (uintptr_t at = first_in(page->index); buffers_in(at, bytes); at += bytes) {
            if (!is_allocated(at, bytes)) return new Register(*page, at);
        }
    }
    // Pages are used in turn, so that a store to one that has been freed shows.
    static size_t last = 0;
    for (size_t tried = 0; tried < most_pages; ++tried) {
        last = (last + 1) % most_pages;
        if (!pages[last])
            return new Register(*new RegisterPage(context, last, type), first_in(last));
    }
    refuse(ENOMEM);
}

Register* allocate(Context& context, uint32_t type) {
    if (type == MLX5DV_UAR_ALLOC_TYPE_NC) {
        Register*& common = common_registers[&context];
        if (!common) return common = add_register(context, type);
        ++common->holders;
        return common;
    }
    require(type == MLX5DV_UAR_ALLOC_TYPE_BF || type == dedicated_type, "there is no such type");
    if (type == dedicated_type && setting("NIC_DEDICATED") == "none") refuse(EOPNOTSUPP);
    if (own_registers >= number_setting("NIC_UARS").value_or(INT64_MAX)) refuse(ENOMEM);
    Register* added = add_register(context, type);
    ++own_registers;
    return added;
}

void release(Register& freed) {
    if (--freed.holders > 0) return;
    take_doorbells();
    RegisterPage& page = freed.page;
    if (page.type == MLX5DV_UAR_ALLOC_TYPE_NC) {
        common_registers.erase(&page.root());
    } else {
        --own_registers;
    }
    freed.destroy();
    if (!allocated[page.index]) page.destroy();
}

}  // namespace

RegisterPage::RegisterPage(Context& context, size_t index, uint32_t type)
    : Object(noun), index(index), type(type) {
    depend_on(context);
    pages[index] = this;
}

RegisterPage::~RegisterPage() { pages[index] = nullptr; }

const RegisterPage* page_of_register(uintptr_t address) {
    bool is_register = address % buffer_bytes == 0 && is_allocated(address, sizeof(uint64_t));
    return is_register ? pages[(address - zone) / page_bytes] : nullptr;
}

void take_doorbells() {
    Doorbell doorbells[256];
    for (ssize_t bytes = sizeof doorbells; bytes == sizeof doorbells;) {
        bytes = read(pipe_ends[0], doorbells, sizeof doorbells);
        for (ssize_t at = 0; at < bytes / ssize_t(sizeof(Doorbell)); ++at)
            QueuePair::ring(doorbells[at]);
    }
}

extern "C" {

int doubles_doorbell_pipe(uintptr_t start, size_t bytes) {
    return is_allocated(start, bytes) ? pipe_ends[1] : -1;
}

mlx5dv_devx_uar* mlx5dv_devx_alloc_uar(ibv_context* context, uint32_t type) {
    return create(__func__, [&] {
        Register* added = allocate(devx_context(context), type);
        return added->publish(added->handle);
    });
}

void mlx5dv_devx_free_uar(mlx5dv_devx_uar* handle) {
    call(__func__, [&] { release(live<Register>(handle)); }, Entry::cleanup);
}

}  // extern "C"
}  // namespace doubles::devx
