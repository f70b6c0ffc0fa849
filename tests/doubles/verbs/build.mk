IBVERBS := $(OUT)/mlx5/libibverbs.so.1

$(call whole,verbs): CXXFLAGS += -O0
$(IBVERBS): private LDFLAGS += -Wl,--version-script,verbs/libibverbs.map
$(IBVERBS): $(call whole,nic verbs) $(OUT)/obj/settings.o verbs/libibverbs.map ; $(LINK)
