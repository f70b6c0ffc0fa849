// libcuda.
#define NAME(suffix) cu##suffix
#define RESULT(status) status
#include "fronts/context_calls.h"

namespace doubles {

const Vendor vendor = Vendor::nvidia;

// tests/with-doubles hides these three from a driver before 12.4.
CALL(ModuleGetFunctionCount, (unsigned* count, Handle module),
     out(count) = list_kernels(module).size())
CALL(ModuleEnumerateFunctions, (Handle* kernels, unsigned count, Handle module),
     std::vector<Handle> listed = list_kernels(module);
     std::copy_n(listed.begin(), std::min<size_t>(count, listed.size()), kernels))
CALL(FuncLoad, (Handle kernel), load_kernel(kernel))

}  // namespace doubles
