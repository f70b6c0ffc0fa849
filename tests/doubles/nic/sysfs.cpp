// A sysfs with four PCI switches, two to a NUMA node. Each has two GPUs, and any NICs.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "machine.h"
#include "nic/engine.h"

namespace doubles::nic {
namespace {

// Ranks with the same NICs build the same tree at once, so whatever exists is left as it is.
void make_folders(const std::string& file) {
    for (size_t end = 0; (end = file.find('/', end + 1)) != file.npos;) {
        mkdir(file.substr(0, end).c_str(), 0755);
    }
}

void make_file(const std::string& path, const std::string& line) {
    make_folders(path);
    int file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (dprintf(file, "%s\n", line.c_str()) < 0) std::perror(path.c_str());
    close(file);
}

void make_link(const std::string& path, const std::string& target) {
    make_folders(path);
    if (symlink(target.c_str(), path.c_str()) != 0 && errno != EEXIST) std::perror(path.c_str());
}

std::string add_device(const std::string& root, int pci_switch, int port, int bus) {
    char path[96];
    int top = 0x10 + 0x40 * pci_switch;
    std::snprintf(path, sizeof path,
                  "/devices/pci0000:%02x/0000:%02x:01.0/0000:%02x:00.0/0000:%02x:%02x.0"
                  "/0000:%02x:00.0",
                  top, top, top + 1, top + 2, port, bus);
    std::string folder = root + path;
    make_file(folder + "/numa_node", std::to_string(pci_switch / 2));
    make_link(root + "/bus/pci/devices" + folder.substr(folder.rfind('/')), folder);
    return folder;
}

}  // namespace

std::string sysfs_folder(const Nic& nic) {
    std::string root = shared_folder() + "/sys-";
    for (const Nic& each : nics()) root += std::to_string(each.pci_switch);
    for (int gpu = 0; gpu < 8; ++gpu) add_device(root, gpu / 2, gpu % 2, pci_bus_of_gpu(gpu));
    int bus = pci_bus_of_gpu(2 * nic.pci_switch) + 1 + nic.index;
    std::string folder = root + "/class/infiniband/" + nic.name;
    make_link(folder + "/device", add_device(root, nic.pci_switch, 2 + nic.index, bus));
    return folder;
}

}  // namespace doubles::nic
