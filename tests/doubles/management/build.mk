nvidia: $(OUT)/nvidia/libnvidia-ml.so.1
$(OUT)/nvidia/libnvidia-ml.so.1: $(OUT)/obj/management/nvml.o $(MACHINE) ; $(LINK)

amd: $(OUT)/amd/libamd_smi.so
$(OUT)/amd/libamd_smi.so: $(OUT)/obj/management/amd_smi.o $(MACHINE) ; $(LINK)
