// What libmlx5 adds to verbs: its queue pairs, and indirect keys.
#include "verbs/objects.h"

namespace doubles::verbs {
namespace {

struct IndirectKey : Object {
    static constexpr const char* noun = "indirect key";
    explicit IndirectKey(Domain& domain) : Object(noun), key(domain.engine) { depend_on(domain); }

    mlx5dv_mkey handle{};
    nic::Key key;
};

// The queue pairs' handles for verbs, by those for mlx5.
auto& handles = *new std::map<const mlx5dv_qp_ex*, const ibv_qp_ex*>;

const ibv_qp_ex* handle_for(const mlx5dv_qp_ex* qp) {
    std::lock_guard lock(nic::engine_mutex());
    return handles[qp];
}

void bind_list(mlx5dv_qp_ex* qp, mlx5dv_mkey* mkey, uint32_t rights, uint16_t count,
               ibv_sge* list) {
    build("mlx5dv_wr_mr_list", handle_for(qp), [&](QueuePair& pair) {
        const nic::Key& key = live<IndirectKey>(mkey).key;
        if (!(pair.handle.wr_flags & IBV_SEND_INLINE)) misuse(EOPNOTSUPP, "it must be inline");
        require(rights < 2 * nic::remote_atomic, "unknown access flags");
        // The entries take the place of inline data and its length.
        size_t room = pair.attributes.cap.max_inline_data + sizeof(mlx5_wqe_inl_data_seg);
        if (count > std::min(room / sizeof(mlx5_wqe_data_seg), key.most_entries)) {
            misuse(ENOMEM, "the key or max_inline_data has no room for that many entries");
        }
        bool is_enabled = pair.mlx5_operations & MLX5DV_QP_EX_WITH_MR_LIST;
        nic::Request& request = begin_request(pair, nic::Operation::bind, is_enabled);
        request.key = key.local;
        request.operand = rights;
        request.local = segments_of(list, count);
    });
}

}  // namespace

extern "C" {

bool mlx5dv_is_supported(ibv_device* device) {
    bool is_supported = false;
    call(__func__, [&] { is_supported = nic_of(device).is_mlx5; });
    return is_supported;
}

ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* wanted,
                         mlx5dv_qp_init_attr* given) {
    return create(__func__, [&] {
        require_mlx5(live<Context>(context).nic);
        mlx5dv_qp_init_attr own = given ? *given : mlx5dv_qp_init_attr{};
        bool has_flags = own.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
        bool has_operations = own.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
        require(
            own.comp_mask == uint64_t(has_flags * MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS |
                                      has_operations * MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS) &&
                !(has_flags && own.create_flags & ~MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE) &&
                !(has_operations && own.send_ops_flags & ~MLX5DV_QP_EX_WITH_MR_LIST),
            "the double does not know one of the flags");
        require(!has_operations || (wanted->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS),
                "mlx5's operations need IBV_QP_INIT_ATTR_SEND_OPS_FLAGS");
        QueuePair& pair = create_queue_pair(context, *wanted);
        if (has_operations && (pair.mlx5_operations = own.send_ops_flags)) {
            pair.mlx5_handle.wr_mr_list = bind_list;
        }
        return &pair.handle.qp_base;
    });
}

mlx5dv_qp_ex* mlx5dv_qp_ex_from_ibv_qp_ex(ibv_qp_ex* qp) {
    mlx5dv_qp_ex* handle = nullptr;
    auto find = [&] {
        QueuePair& pair = live<QueuePair>(qp);
        require_mlx5(*pair.domain.nic);
        handles[handle = &pair.mlx5_handle] = qp;
    };
    call(__func__, find, Entry::polling);
    return handle;
}

mlx5dv_mkey* mlx5dv_create_mkey(mlx5dv_mkey_init_attr* wanted) {
    return create(__func__, [&] {
        Domain& domain = live<Domain>(wanted->pd);
        require_mlx5(*domain.engine.nic);
        require(wanted->create_flags == MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT && wanted->max_entries,
                "the double has only plain indirect keys, with entries");
        auto* made = new IndirectKey(domain);
        made->key.most_entries = wanted->max_entries;
        made->handle = {made->key.local, made->key.remote};
        return made->publish(made->handle);
    });
}

int mlx5dv_destroy_mkey(mlx5dv_mkey* mkey) {
    return call(__func__, [&] { live<IndirectKey>(mkey).destroy(); }, Entry::cleanup);
}

}  // extern "C"
}  // namespace doubles::verbs
