COMPILER_OBJECTS := $(addprefix $(OUT)/obj/compiler/, \
    host_compiler.o inline_asm.o program.o ptx.o ptx_instructions.o tokens.o translate.o)

# Their time is all g++'s, so they are built the quickest way.
$(COMPILER_OBJECTS): CXXFLAGS += -O0
$(OUT)/obj/compiler/host_compiler.o: CXXFLAGS += \
    $(if $(FIBERS_CPU_FLAG),-DFIBERS_CPU_FLAG='"$(FIBERS_CPU_FLAG)"')

nvidia: $(OUT)/nvidia/libnvrtc.so.12
amd: $(OUT)/amd/libhiprtc.so.6
musa: $(OUT)/musa/libmtrtc.so
$(OUT)/nvidia/libnvrtc.so.12: $(OUT)/obj/compiler/nvrtc.o $(COMPILER_OBJECTS) $(MACHINE) ; $(LINK)
$(OUT)/amd/libhiprtc.so.6: $(OUT)/obj/compiler/hiprtc.o $(COMPILER_OBJECTS) $(MACHINE) ; $(LINK)
$(OUT)/musa/libmtrtc.so: $(OUT)/obj/compiler/mtrtc.o $(COMPILER_OBJECTS) $(MACHINE) ; $(LINK)
