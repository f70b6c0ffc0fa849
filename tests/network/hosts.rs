//! Network namespaces on a bridge of their own, with no way out.
//!
//! They belong to a user namespace, so they need no privilege, and have no names, so nothing is left
//! behind. Host `n` has `10.77.0.n+1` and `fd77::n+1` on its `eth0`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::{Ranks, job};

const ENTER: &str = "nsenter --preserve-credentials --user --net --target";

/// Keeps a namespace in being, until it is dropped or the test is killed.
struct Keeper(Child);

impl Keeper {
    fn start(unshare: &str) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec {unshare} sh -c 'echo; exec cat'")]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new());
        assert_eq!(said.unwrap(), 1, "these tests need user and network namespaces");
        Self(child)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Hosts {
    /// The process ids of the keepers: each host's, and then the switch's.
    ids: Vec<String>,
    _keepers: Vec<Keeper>,
}

impl Hosts {
    /// In a rank this makes nothing, since its test has.
    pub fn new(count: usize) -> Self {
        if job::is_rank() {
            return Self { ids: vec![String::new(); count + 1], _keepers: Vec::new() };
        }
        let switch = Keeper::start("unshare --user --map-root-user --net");
        let host = |_| Keeper::start(&format!("{ENTER} {} unshare --net", switch.0.id()));
        let mut keepers: Vec<_> = (0..count).map(host).collect();
        keepers.push(switch);
        let ids = keepers.iter().map(|keeper| keeper.0.id().to_string()).collect();
        let hosts = Self { ids, _keepers: keepers };
        hosts.on_switch("ip link add switch up type bridge mcast_snooping 0");
        for (host, id) in hosts.ids[..count].iter().enumerate() {
            hosts.on_switch(&format!(
                "ip link add port{host} up master switch type veth peer name eth0 netns {id}"
            ));
            let script = format!(
                "ip link set lo up; ip link set eth0 up; ip address add 10.77.0.{0}/24 dev eth0
                 ip address add fd77::{0}/64 dev eth0 nodad",
                host + 1
            );
            hosts.on(host, &script);
        }
        hosts
    }

    pub fn on_switch(&self, script: &str) {
        self.on(self.ids.len() - 1, script);
    }

    /// Runs shell commands on a host. In a rank it does nothing, since its test has.
    pub fn on(&self, host: usize, script: &str) {
        if !job::is_rank() {
            let enter =
                format!("PATH=$PATH:/usr/sbin exec {ENTER} {} sh -ec \"$0\"", self.ids[host]);
            let status = Command::new("sh").args(["-c", &enter, script]).status().unwrap();
            assert!(status.success(), "{script}");
        }
    }

    /// A job whose rank `r` is on host `places[r]`, and meets on rank 0's by IPv4.
    pub fn ranks(&self, places: &[usize]) -> Ranks {
        self.ranks_after(places, "")
    }

    /// The same, with shell commands that each rank runs first, in a mount namespace of its own.
    pub fn ranks_after(&self, places: &[usize], script: &str) -> Ranks {
        let ids: Vec<_> = places.iter().map(|&host| self.ids[host].as_str()).collect();
        let own = format!("$(echo {} | cut -d ' ' -f $((RANK + 1)))", ids.join(" "));
        let enter = format!("exec {ENTER} {own} unshare --mount sh -ec \"$0\" sh \"$@\"");
        let start = format!("export MASTER_ADDR=10.77.0.{}\n{script}\nexec \"$@\"", places[0] + 1);
        Ranks::new(places.len()).wrapped(&["sh", "-c", &enter, &start])
    }
}
