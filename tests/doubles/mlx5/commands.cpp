// The calls that create, modify and destroy the firmware's objects.
#include "mlx5/objects.h"

namespace doubles::devx {
namespace {

Made* make(Context& context, Mailbox& mailbox) {
    if (mailbox.opcode == MLX5_CMD_OP_CREATE_CQ) return new CompletionQueue(context, mailbox);
    if (mailbox.opcode == MLX5_CMD_OP_CREATE_QP) return QueuePair::create(context, mailbox);
    reject(MLX5_CMD_STAT_BAD_OP_ERR, "the double creates only completion queues and queue pairs");
}

}  // namespace

extern "C" {

mlx5dv_devx_obj* mlx5dv_devx_obj_create(ibv_context* handle, const void* input, size_t input_bytes,
                                        void* output, size_t output_bytes) {
    return create(__func__, [&] {
        Context& context = devx_context(handle);
        Made* made;
        carry_out({input, input_bytes, output, output_bytes},
                  [&](Mailbox& mailbox) { made = make(context, mailbox); });
        return made->publish(made->handle);
    });
}

int mlx5dv_devx_obj_modify(mlx5dv_devx_obj* handle, const void* input, size_t input_bytes,
                           void* output, size_t output_bytes) {
    return call(__func__, [&] {
        auto* pair = dynamic_cast<QueuePair*>(&live<Made>(handle));
        require(pair, "the double modifies only queue pairs");
        take_doorbells();
        carry_out({input, input_bytes, output, output_bytes},
                  [&](Mailbox& mailbox) { pair->modify(mailbox); });
    });
}

int mlx5dv_devx_obj_destroy(mlx5dv_devx_obj* handle) {
    return call(__func__, [&] {
        take_doorbells();
        live<Made>(handle).destroy();
    });
}

}  // extern "C"
}  // namespace doubles::devx
