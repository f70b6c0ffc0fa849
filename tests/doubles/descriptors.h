// Messages that carry a descriptor, or none if it is negative.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace doubles {

inline bool send_with_descriptor(int socket, const void* message, size_t bytes, int descriptor) {
    iovec data{const_cast<void*>(message), bytes};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {};
    msghdr packet{nullptr, 0, &data, 1, control, descriptor < 0 ? 0 : sizeof control, 0};
    if (cmsghdr* header = CMSG_FIRSTHDR(&packet)) {
        header->cmsg_len = CMSG_LEN(sizeof descriptor);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL)) >= 0;
}

inline bool receive_with_descriptor(int socket, void* message, size_t bytes, int& descriptor,
                                    int flags = 0) {
    iovec data{message, bytes};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof descriptor)];
    msghdr packet{nullptr, 0, &data, 1, control, sizeof control, 0};
    descriptor = -1;
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &packet, flags | MSG_CMSG_CLOEXEC)) <= 0) return false;
    if (cmsghdr* header = CMSG_FIRSTHDR(&packet)) {
        std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    }
    return true;
}

}  // namespace doubles
