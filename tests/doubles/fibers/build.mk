# Kernels and the runtime use AVX2, FMA and F16C where the CPU has them.
FIBERS_CPU_FLAG := $(shell grep -qsw avx2 /proc/cpuinfo && echo -march=x86-64-v3)
FIBERS_LIBRARY := $(OUT)/fibers/libfibers.so
FIBERS_OBJECTS := $(patsubst %.cpp,$(OUT)/obj/%.o,$(wildcard fibers/*.cpp))

nvidia amd musa: $(FIBERS_LIBRARY)
$(FIBERS_OBJECTS): CXXFLAGS += \
    -O2 -fvisibility=hidden -fno-semantic-interposition $(FIBERS_CPU_FLAG)
$(OUT)/obj/fibers/tensor.o: CXXFLAGS += -O3
$(FIBERS_LIBRARY): $(FIBERS_OBJECTS) ; $(LINK)
