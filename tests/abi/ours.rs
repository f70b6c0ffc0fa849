//! Finds every C declaration that the product writes by hand.

use std::path::{Path, PathBuf};

use syn::{Item, Type};

use crate::declarations::{Declarations, Function, integer, vendor_names};

pub enum Declared {
    Constant(i128),
    /// By its name in Rust.
    Type(String),
    Function {
        function: Function,
        is_required: bool,
    },
}

pub struct Ours {
    pub types: Declarations,
    /// Each under a vendor's name.
    pub items: Vec<(String, Declared)>,
}

/// The path and text of each source file of the crates that call vendors' libraries.
pub fn sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let drivers = root.join("drivers").read_dir().unwrap().map(|entry| entry.unwrap().path());
    // The TCP link declares nothing of a vendor's: its C functions are libc's, or fork handlers.
    // `tests/rdma` holds the verbs link and IBGDA to their headers.
    let drivers =
        drivers.filter(|path| !["tcp", "verbs", "ibgda"].iter().any(|it| path.ends_with(it)));
    let crates = drivers.chain([root.join("crates/topology")]);
    let mut pending: Vec<_> = crates.map(|folder| folder.join("src")).collect();
    let mut found = Vec::new();
    while let Some(path) = pending.pop() {
        match path.read_dir() {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => found.push((path.clone(), std::fs::read_to_string(path).unwrap())),
        }
    }
    found
}

impl Ours {
    pub fn read() -> Self {
        let mut ours = Self { types: Declarations::default(), items: Vec::new() };
        for (_, text) in sources().iter().filter(|(path, _)| path.ends_with("sys.rs")) {
            syn::parse_file(text).unwrap().items.iter().for_each(|item| ours.add(item));
        }
        let tables = [
            symheap_nvidia::sys::signatures(),
            symheap_amd::sys::signatures(),
            symheap_musa::sys::signatures(),
        ];
        for entry in tables.concat() {
            let parameters = entry.parameters.iter().map(|(text, _)| syn::parse_str(text).unwrap());
            let function = Function::new(parameters, &syn::parse_quote!(-> c_int));
            let is_required = entry.is_required;
            ours.items.push((entry.symbol, Declared::Function { function, is_required }));
        }
        ours
    }

    fn add(&mut self, item: &Item) {
        self.types.add(item);
        let (attributes, name) = match item {
            Item::Const(item) if item.ident == "_" || is_naming(&item.ty) => return,
            Item::Const(item) => (&item.attrs, &item.ident),
            Item::Struct(item) => (&item.attrs, &item.ident),
            Item::Union(item) => (&item.attrs, &item.ident),
            Item::Type(item) => (&item.attrs, &item.ident),
            Item::Use(_) | Item::Fn(_) => return,
            Item::Macro(item) if item.mac.path.is_ident("function_table") => return,
            _ => panic!("a sys.rs has a kind of item that this test cannot compare"),
        };
        let declared = || match item {
            Item::Const(item) => {
                Declared::Constant(integer(&item.expr).unwrap_or_else(|| panic!("{name}'s value")))
            }
            Item::Type(alias) if let Type::BareFn(pointer) = &*alias.ty => {
                let parameters = pointer.inputs.iter().map(|input| input.ty.clone());
                let function = Function::new(parameters, &pointer.output);
                Declared::Function { function, is_required: true }
            }
            _ => Declared::Type(name.to_string()),
        };
        self.items
            .extend(vendor_names(attributes, name).into_iter().map(|name| (name, declared())));
    }
}

fn is_naming(of: &Type) -> bool {
    matches!(of, Type::Path(path) if path.path.is_ident("Naming"))
}
