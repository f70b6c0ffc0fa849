//! The C declarations in Rust source, ours or a binding generator's, and their layout on LP64.

use std::collections::HashMap;

use syn::{Attribute, Expr, Fields, ForeignItem, Item, Lit, ReturnType, Type, UnOp};

/// What a type looks like to the other side of a call.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Void,
    Integer,
    Float,
    /// With the size of what it points to, which is 0 if that is opaque.
    Pointer(usize),
    Array,
    Record(Vec<Field>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub kind: Kind,
    pub size: usize,
    pub alignment: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// Its own name, or its `doc(alias)`.
    pub name: String,
    pub offset: usize,
    pub layout: Layout,
}

#[derive(Clone)]
pub struct Function {
    pub parameters: Vec<Type>,
    /// `None` for `void`.
    pub result: Option<Box<Type>>,
}

impl Function {
    pub fn new(parameters: impl IntoIterator<Item = Type>, output: &ReturnType) -> Self {
        let result = match output {
            ReturnType::Default => None,
            ReturnType::Type(_, result) => Some(result.clone()),
        };
        Self { parameters: parameters.into_iter().collect(), result }
    }
}

enum Definition {
    Alias(Type),
    Record { fields: Vec<(String, Type)>, is_union: bool },
}

#[derive(Default)]
pub struct Declarations {
    types: HashMap<String, Definition>,
    pub constants: HashMap<String, i128>,
    pub functions: HashMap<String, Function>,
}

/// The names that `doc(alias)` gives an item, or else its own.
pub fn vendor_names(attributes: &[Attribute], own: &syn::Ident) -> Vec<String> {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    let texts = lists.map(|list| list.tokens.to_string()).filter(|text| text.starts_with("alias"));
    let quoted = |text: String| text.split('"').skip(1).step_by(2).map(String::from).collect();
    let aliases: Vec<_> = texts.flat_map::<Vec<_>, _>(quoted).collect();
    if aliases.is_empty() { vec![own.to_string()] } else { aliases }
}

/// The value of a literal, negated or shifted.
pub fn integer(expression: &Expr) -> Option<i128> {
    match expression {
        Expr::Lit(syn::ExprLit { lit: Lit::Int(literal), .. }) => literal.base10_parse().ok(),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => Some(-integer(&unary.expr)?),
        Expr::Binary(binary) if matches!(binary.op, syn::BinOp::Shl(_)) => {
            Some(integer(&binary.left)? << integer(&binary.right)?)
        }
        _ => None,
    }
}

impl Declarations {
    pub fn add(&mut self, item: &Item) {
        let record = |fields: &Fields, is_union| {
            let named = fields.iter().filter_map(|field| {
                let name = vendor_names(&field.attrs, field.ident.as_ref()?).remove(0);
                Some((name, field.ty.clone()))
            });
            Definition::Record { fields: named.collect(), is_union }
        };
        match item {
            Item::Struct(item) => self.define(&item.ident, record(&item.fields, false)),
            Item::Union(item) => {
                self.define(&item.ident, record(&item.fields.clone().into(), true))
            }
            Item::Type(item) => self.define(&item.ident, Definition::Alias((*item.ty).clone())),
            // How bindgen writes the typedef of an enum: `pub use self::a as b;`
            Item::Use(syn::ItemUse { tree: syn::UseTree::Path(path), .. }) => {
                if let syn::UseTree::Rename(syn::UseRename { ident, rename, .. }) = &*path.tree {
                    self.define(rename, Definition::Alias(syn::parse_quote!(#ident)));
                }
            }
            Item::Const(item) => {
                self.constants.extend(integer(&item.expr).map(|n| (item.ident.to_string(), n)));
            }
            Item::ForeignMod(block) => {
                for item in &block.items {
                    let ForeignItem::Fn(syn::ForeignItemFn { sig, .. }) = item else { continue };
                    let parameters = sig.inputs.iter().filter_map(|input| match input {
                        syn::FnArg::Typed(typed) => Some((*typed.ty).clone()),
                        syn::FnArg::Receiver(_) => None,
                    });
                    let function = Function::new(parameters, &sig.output);
                    self.functions.insert(sig.ident.to_string(), function);
                }
            }
            _ => {}
        }
    }

    fn define(&mut self, name: &syn::Ident, definition: Definition) {
        self.types.insert(name.to_string(), definition);
    }

    /// Some generators put the enum's name before an enumerator's.
    pub fn constant(&self, name: &str) -> Option<i128> {
        let is_enumerator = |full: &str| {
            let prefix = full.strip_suffix(name).and_then(|prefix| prefix.strip_suffix('_'));
            prefix.is_some_and(|prefix| self.types.contains_key(prefix))
        };
        let prefixed = || self.constants.iter().find(|(full, _)| is_enumerator(full));
        self.constants.get(name).or_else(|| Some(prefixed()?.1)).copied()
    }

    pub fn named_layout(&self, name: &str) -> Option<Layout> {
        self.types.contains_key(name).then(|| self.resolve(name, true))
    }

    pub fn layout(&self, of: &Type) -> Layout {
        self.measure(of, true)
    }

    /// Pointers are followed one step only, since a record may point to itself.
    fn measure(&self, of: &Type, follows: bool) -> Layout {
        match of {
            Type::Ptr(pointer) => {
                let target = if follows { self.measure(&pointer.elem, false).size } else { 0 };
                scalar(Kind::Pointer(target), 8)
            }
            Type::Array(array) => {
                let element = self.measure(&array.elem, false);
                let count = integer(&array.len).expect("a literal length") as usize;
                Layout { kind: Kind::Array, size: count * element.size, ..element }
            }
            Type::Path(path) => {
                let last = path.path.segments.last().unwrap();
                if let syn::PathArguments::AngleBracketed(generic) = &last.arguments
                    && let Some(syn::GenericArgument::Type(storage)) = generic.args.first()
                    && last.ident == "__BindgenBitfieldUnit"
                {
                    return self.measure(storage, follows);
                }
                self.resolve(&last.ident.to_string(), follows)
            }
            _ => panic!("C has no such type"),
        }
    }

    fn resolve(&self, name: &str, follows: bool) -> Layout {
        match name {
            "c_void" => Layout { kind: Kind::Void, size: 0, alignment: 1 },
            "u8" | "i8" | "bool" | "c_char" | "c_schar" | "c_uchar" => scalar(Kind::Integer, 1),
            "u16" | "i16" | "c_short" | "c_ushort" => scalar(Kind::Integer, 2),
            "u32" | "i32" | "c_int" | "c_uint" => scalar(Kind::Integer, 4),
            "u64" | "i64" | "usize" | "isize" => scalar(Kind::Integer, 8),
            "c_long" | "c_ulong" | "c_longlong" | "c_ulonglong" => scalar(Kind::Integer, 8),
            "f32" => scalar(Kind::Float, 4),
            "f64" => scalar(Kind::Float, 8),
            // A function pointer.
            "Option" => scalar(Kind::Pointer(0), 8),
            _ => match self.types.get(name).unwrap_or_else(|| panic!("{name} is not defined")) {
                Definition::Alias(target) => self.measure(target, follows),
                Definition::Record { fields, is_union } => self.record(fields, *is_union),
            },
        }
    }

    fn record(&self, members: &[(String, Type)], is_union: bool) -> Layout {
        let (mut fields, mut size, mut alignment) = (Vec::new(), 0_usize, 1);
        for (name, member) in members {
            let layout = self.measure(member, false);
            let offset = if is_union { 0 } else { size.next_multiple_of(layout.alignment) };
            (size, alignment) = (size.max(offset + layout.size), alignment.max(layout.alignment));
            fields.push(Field { name: name.clone(), offset, layout });
        }
        Layout { kind: Kind::Record(fields), size: size.next_multiple_of(alignment), alignment }
    }
}

fn scalar(kind: Kind, size: usize) -> Layout {
    Layout { kind, size, alignment: size }
}
