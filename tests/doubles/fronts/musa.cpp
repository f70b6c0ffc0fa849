// libmusa.
#define NAME(suffix) mu##suffix
#define RESULT(status) status
#include "fronts/context_calls.h"

namespace doubles {

const Vendor vendor = Vendor::musa;

CLEANUP(DevicePrimaryCtxRelease, (int device), release_context(device))
CALL(ModuleLoadFatBinary, (Handle* module, const void* image), out(module) = load_module(image))

}  // namespace doubles
