$(call objects,self_test/*.cpp): CXXFLAGS += -O0
$(OUT)/self-test: $(call objects,self_test/*.cpp settings.cpp)
	$(CXX) -pthread -o $@ $^

NIC_CASES := $(call objects,self_test/nic/*.cpp) $(call whole,self_test/devx)
$(NIC_CASES): CXXFLAGS += -O0 $(WITH_IFC)
$(OUT)/nic-self-test: $(NIC_CASES) $(call objects,self_test/harness.cpp self_test/shorthands.cpp) \
        $(OUT)/obj/settings.o $(OUT)/mlx5/libibverbs.so.1 $(OUT)/mlx5/libmlx5.so.1
	$(CXX) -pthread -o $@ $^
