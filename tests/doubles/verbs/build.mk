IBVERBS := $(OUT)/mlx5/libibverbs.so.1
MLX5_OBJECT := $(OUT)/obj/verbs/mlx5.o
NIC_OBJECTS := $(filter-out $(MLX5_OBJECT),$(call objects,nic/*.cpp verbs/*.cpp))

# System calls take their time, but for the copying, so they are built the quickest way.
$(NIC_OBJECTS) $(MLX5_OBJECT): CXXFLAGS += -O0
$(OUT)/obj/nic/pages.o: CXXFLAGS += -O2

.PHONY: mlx5
mlx5: $(IBVERBS) $(OUT)/mlx5/libmlx5.so.1
$(OUT)/mlx5/%: private LDFLAGS += -Wl,--version-script,$(filter %.map,$^)
$(IBVERBS): $(NIC_OBJECTS) $(OUT)/obj/settings.o verbs/libibverbs.map ; $(LINK)
$(OUT)/mlx5/libmlx5.so.1: $(MLX5_OBJECT) $(IBVERBS) verbs/libmlx5.map ; $(LINK)
