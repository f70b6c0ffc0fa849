IBVERBS := $(OUT)/mlx5/libibverbs.so.1
MLX5_OBJECTS := $(call objects,verbs/mlx5.cpp devx/*.cpp)
NIC_OBJECTS := $(filter-out $(MLX5_OBJECTS),$(call objects,nic/*.cpp verbs/*.cpp))
WITH_IFC = -isystem $(dir $(or $(shell ../mlx5-ifc),$(error tests/mlx5-ifc has failed)))

# System calls take their time, but for the copying, so they are built the quickest way.
$(NIC_OBJECTS) $(MLX5_OBJECTS): CXXFLAGS += -O0
$(OUT)/obj/nic/pages.o: CXXFLAGS += -O2
$(call objects,devx/*.cpp): CXXFLAGS += $(WITH_IFC)

.PHONY: mlx5
mlx5: $(IBVERBS) $(OUT)/mlx5/libmlx5.so.1
$(OUT)/mlx5/%: private LDFLAGS += -Wl,--version-script,$(filter %.map,$^)
$(IBVERBS): $(NIC_OBJECTS) $(OUT)/obj/settings.o verbs/libibverbs.map ; $(LINK)
$(OUT)/mlx5/libmlx5.so.1: $(MLX5_OBJECTS) $(OUT)/obj/settings.o $(IBVERBS) verbs/libmlx5.map ; $(LINK)
