BLAS := $(OUT)/obj/blas/gemm.o $(MACHINE)
$(OUT)/obj/blas/gemm.o: CXXFLAGS += -O2 -ftree-vectorize -ffp-contract=off

# Under the names of both major releases, so that no real library is found first.
CUBLASLT := $(OUT)/nvidia/libcublasLt.so.12 $(OUT)/nvidia/libcublasLt.so.13
nvidia: $(CUBLASLT)
$(CUBLASLT): $(OUT)/obj/blas/cublaslt.o $(BLAS) $(DRIVER_nvidia) ; $(LINK)

ROCBLAS := $(OUT)/amd/librocblas.so.4 $(OUT)/amd/librocblas.so.5
amd: $(ROCBLAS)
$(ROCBLAS): $(OUT)/obj/blas/rocblas.o $(BLAS) $(DRIVER_amd) ; $(LINK)

musa: $(OUT)/musa/libmublas.so.1
$(OUT)/musa/libmublas.so.1: $(OUT)/obj/blas/mublas.o $(BLAS) $(DRIVER_musa) ; $(LINK)
