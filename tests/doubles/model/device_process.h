// The driver's end of a device process.
#pragma once

#include <sys/types.h>

#include "device/protocol.h"
#include "model/call.h"

namespace doubles {

struct Context;

class DeviceProcess {
  public:
    // Starts the process, and a thread that passes its outcomes on to `context`.
    static std::shared_ptr<DeviceProcess> start(Context& context);
    ~DeviceProcess();

    // The reply, which is empty if the process has ended.
    std::string ask(const protocol::Request& request, int descriptor = -1);
    void launch(const std::string& packet);
    void stop();
    void close_sockets();

  private:
    void listen(Context& context);

    int control_ = -1, work_ = -1;
    pid_t process_ = 0;
    bool is_stopped_ = false;
};

}  // namespace doubles
