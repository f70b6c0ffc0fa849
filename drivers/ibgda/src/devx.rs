//! libmlx5's DEVX calls, on the link's context.

use std::ffi::c_int;
use std::io;
use std::sync::{Arc, OnceLock};

use symheap_core::{Context, Fault};
use symheap_gpu::Library;
use symheap_verbs::sys::{ibv_ah_attr, ibv_context};
use symheap_verbs::{Footing, Object, functions, status, warn_of_leak, with_neighbour};

use crate::command::{Answer, Command};
use crate::sys;

functions! {
    AddressCalls { ibv_create_ah, ibv_destroy_ah }
}

functions! {
    DevxCalls {
        mlx5dv_init_obj, mlx5dv_devx_general_cmd, mlx5dv_devx_obj_create, mlx5dv_devx_obj_modify,
        mlx5dv_devx_obj_destroy, mlx5dv_devx_umem_reg, mlx5dv_devx_umem_dereg,
        mlx5dv_devx_alloc_uar, mlx5dv_devx_free_uar, mlx5dv_devx_query_eqn
    }
    optional { mlx5dv_devx_umem_reg_ex }
}

pub struct Devx {
    pub calls: &'static DevxCalls,
    addresses: &'static AddressCalls,
    pub link: Footing,
    /// The port's.
    pub name: String,
}

impl Devx {
    /// libmlx5 opens every context with DEVX if it can. The first command shows whether it could.
    pub fn new(link: Footing) -> Result<Arc<Self>, Fault> {
        static CALLS: OnceLock<Result<(DevxCalls, AddressCalls), String>> = OnceLock::new();
        let load = || {
            let calls = DevxCalls::load(&Library::open(&["libmlx5.so.1"], &[])?)?;
            Ok((calls, AddressCalls::load(&Library::open(&["libibverbs.so.1"], &[])?)?))
        };
        let name = link.port().name();
        let loaded = link
            .port()
            .check_mlx5()
            .and_then(|()| CALLS.get_or_init(load).as_ref().map_err(String::clone));
        let (calls, addresses) = loaded.map_err(|why| {
            let remedy = "IBGDA needs a ConnectX NIC and rdma-core's libmlx5; name one in \
                          SYMHEAP_RDMA_NICS, or set SYMHEAP_LINK=verbs";
            Fault::new(format!("drive {name} from kernels"), format!("{why}; {remedy}"))
        })?;
        Ok(Arc::new(Self { calls, addresses, link, name }))
    }

    pub fn context(&self) -> *mut ibv_context {
        self.link.context()
    }

    pub fn ask(&self, query: Command) -> Result<Answer, Fault> {
        // SAFETY: the context is open, and the mailboxes are valid.
        let answered = query.give(&self.name, |(input, bytes, output, room)| unsafe {
            status((self.calls.mlx5dv_devx_general_cmd)(self.context(), input, bytes, output, room))
        });
        answered.map(|((), answer)| answer)
    }

    /// # Safety
    /// Whatever the command names outlives the object, and is the NIC's to use as it says.
    pub unsafe fn create(self: &Arc<Self>, command: Command) -> Result<(Made, Answer), Fault> {
        let create = self.calls.mlx5dv_devx_obj_create;
        // SAFETY: the context is open, and the mailboxes are valid.
        let (handle, answer) = command.give(&self.name, |(input, bytes, output, room)| unsafe {
            Object::new(create(self.context(), input, bytes, output, room))
        })?;
        Ok((Made { handle: Some(handle), devx: self.clone() }, answer))
    }

    /// The firmware's number for the link's protection domain.
    pub fn domain_number(&self) -> Result<u32, Fault> {
        let mut domain = sys::mlx5dv_pd::default();
        let (pd, pd_out) = (self.link.domain(), &raw mut domain);
        let mut object = sys::mlx5dv_obj { pd, pd_out, ..Default::default() };
        // SAFETY: the domain lives, and the output is valid.
        status(unsafe { (self.calls.mlx5dv_init_obj)(&raw mut object, sys::MLX5DV_OBJ_PD) })
            .action(format_args!("find the protection domain of {}", self.name))?;
        Ok(domain.pdn)
    }

    /// A completion queue must name one, even if it never raises an event.
    pub fn event_queue(&self) -> Result<u32, Fault> {
        let mut number = 0;
        // SAFETY: the context is open, and the output is valid.
        status(unsafe { (self.calls.mlx5dv_devx_query_eqn)(self.context(), 0, &raw mut number) })
            .action(format_args!("find an event queue of {}", self.name))?;
        Ok(number)
    }

    /// The Ethernet address of the next hop on `route`, which the kernel finds for an address handle.
    pub fn next_hop(&self, mut route: ibv_ah_attr) -> io::Result<[u8; 6]> {
        let AddressCalls { ibv_create_ah: create, ibv_destroy_ah: destroy } = *self.addresses;
        // SAFETY: the domain lives, and the route is readable.
        let attempt = || Object::new(unsafe { create(self.link.domain(), &raw mut route) });
        let (ah, mut found) = (with_neighbour(attempt)?.get(), sys::mlx5dv_ah::default());
        let mut object = sys::mlx5dv_obj { ah, ah_out: &raw mut found, ..Default::default() };
        // SAFETY: the output is valid, and then points into the handle, which is ours and goes last.
        unsafe {
            let read = status((self.calls.mlx5dv_init_obj)(&raw mut object, sys::MLX5DV_OBJ_AH));
            let address = read.map(|()| (*found.av).rmac);
            warn_of_leak("an address handle", destroy(ah));
            address
        }
    }
}

/// An object in the firmware.
pub struct Made {
    /// `None` once it is destroyed.
    handle: Option<Object<sys::mlx5dv_devx_obj>>,
    devx: Arc<Devx>,
}

impl Made {
    pub fn modify(&self, command: Command) -> Result<(), Fault> {
        let (modify, handle) = (self.devx.calls.mlx5dv_devx_obj_modify, self.handle.as_ref());
        let modified = command.give(&self.devx.name, |(input, bytes, output, room)| {
            let handle = handle.ok_or(io::ErrorKind::NotFound)?.get();
            // SAFETY: the object lives, and the mailboxes are valid.
            status(unsafe { modify(handle, input, bytes, output, room) })
        });
        modified.map(drop)
    }

    /// Says whether it has gone. If not, the NIC may go on using its memory.
    pub fn destroy(&mut self) -> bool {
        let destroy = self.devx.calls.mlx5dv_devx_obj_destroy;
        // SAFETY: the object is ours, and a call that fails leaves it as it was.
        let mut attempt =
            |handle: &mut Object<_>| release("a queue", || unsafe { destroy(handle.get()) });
        self.handle.take_if(&mut attempt);
        self.handle.is_none()
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        self.destroy();
    }
}

/// Gives two chances to a call on which the release of other things depends. True if it worked.
pub fn release(what: &str, call: impl Fn() -> c_int) -> bool {
    let returned = if call() == 0 { 0 } else { call() };
    warn_of_leak(what, returned);
    returned == 0
}
