LIBMLX5 := $(OUT)/mlx5/libmlx5.so.1
WITH_IFC = -isystem $(dir $(or $(shell ../mlx5-ifc),$(error tests/mlx5-ifc has failed)))

.PHONY: mlx5
mlx5: $(LIBMLX5)
$(call whole,mlx5): CXXFLAGS += $(WITH_IFC)
$(LIBMLX5): private LDFLAGS += -Wl,--version-script,mlx5/libmlx5.map
$(LIBMLX5): $(call whole,mlx5) $(OUT)/mlx5/libibverbs.so.1 $(OUT)/obj/settings.o mlx5/libmlx5.map
	$(LINK)
