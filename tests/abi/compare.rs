//! When a declaration of ours agrees with a vendor's.

use crate::declarations::{Declarations, Field, Function, Kind, Layout};
use crate::ours::Declared;

/// The vendors' names for those of our fields that have neither theirs nor a `doc(alias)`.
const FIELD_NAMES: &[(&str, &str)] = &[
    ("kind", "type"),
    ("handle_types", "requestedHandleTypes"),
    ("handle_types", "requestedHandleType"),
    ("windows_metadata", "win32HandleMetaData"),
    ("flags", "allocFlags"),
    ("flags", "allocationFlags"),
    ("device_address", "devicePointer"),
    ("host_address", "hostPointer"),
    ("from_x", "srcXInBytes"),
    ("from_y", "srcY"),
    ("from_kind", "srcMemoryType"),
    ("from_host", "srcHost"),
    ("from_device", "srcDevice"),
    ("from_array", "srcArray"),
    ("from_pitch", "srcPitch"),
    ("to_x", "dstXInBytes"),
    ("to_y", "dstY"),
    ("to_kind", "dstMemoryType"),
    ("to_host", "dstHost"),
    ("to_device", "dstDevice"),
    ("to_array", "dstArray"),
    ("to_pitch", "dstPitch"),
    ("row_bytes", "WidthInBytes"),
    ("rows", "Height"),
];

/// `None` if the vendor has nothing of this name, else the differences.
pub fn differences(
    (name, declared): (&str, &Declared),
    ours: &Declarations,
    theirs: &Declarations,
) -> Option<Vec<String>> {
    Some(match declared {
        Declared::Constant(value) => {
            let expected = theirs.constant(name)?;
            Vec::from_iter((*value != expected).then(|| format!("is {expected}, not {value}")))
        }
        Declared::Type(own) => of_types(&ours.named_layout(own)?, &theirs.named_layout(name)?),
        Declared::Function { function, .. } => {
            let [own, expected] = [(function, ours), (theirs.functions.get(name)?, theirs)]
                .map(|(function, scope)| passed(function, scope));
            if own.len() != expected.len() {
                return Some(vec![format!("has {} parameters", expected.len() - 1)]);
            }
            let pairs = own.iter().zip(&expected).enumerate();
            let differing = pairs.filter(|(_, (own, expected))| !is_passed_alike(own, expected));
            let describe = |(index, (own, expected))| {
                format!("parameter {index} (0 is the result) is {expected:?}, not {own:?}")
            };
            differing.map(describe).collect()
        }
    })
}

/// The result, and then the parameters.
fn passed(function: &Function, scope: &Declarations) -> Vec<Layout> {
    let result = function.result.clone().unwrap_or(syn::parse_quote!(c_void));
    std::iter::once(&*result).chain(&function.parameters).map(|of| scope.layout(of)).collect()
}

/// Signs do not matter, and we keep handles and device addresses in integers.
fn is_passed_alike(own: &Layout, expected: &Layout) -> bool {
    own.size == expected.size
        && match (&own.kind, &expected.kind) {
            // Anything may go to `void *`.
            (Kind::Pointer(own), Kind::Pointer(expected)) => own == expected || *expected == 0,
            (Kind::Integer, Kind::Pointer(target)) => *target == 0 || is_opaque_storage(*target),
            (Kind::Integer, Kind::Record(fields)) => {
                fields.iter().all(|field| field.layout.kind == Kind::Integer)
            }
            (own, expected) => own == expected,
        }
}

/// cuBLASLt's descriptors point to arrays of words, which only the library reads.
fn is_opaque_storage(bytes: usize) -> bool {
    bytes >= 64
}

fn of_types(own: &Layout, expected: &Layout) -> Vec<String> {
    if own.size != expected.size || own.alignment < expected.alignment {
        return vec![format!("has {} bytes, aligned to {}", expected.size, expected.alignment)];
    }
    let (Kind::Record(fields), Kind::Record(vendors)) = (&own.kind, &expected.kind) else {
        return Vec::from_iter(
            (!is_passed_alike(own, expected)).then(|| format!("is {expected:?}")),
        );
    };
    let is_padding = |field: &&Field| ["before", "after"].contains(&field.name.as_str());
    let misplaced = fields.iter().filter(|field| !is_padding(field)).filter(|field| {
        let Some(vendor) = counterpart(&field.name, vendors, 0) else { return true };
        let is_last = field.offset + field.layout.size == own.size;
        // A last field may take in the padding that follows the vendor's.
        let fits = vendor.layout.size == field.layout.size
            || (is_last && field.layout.kind == Kind::Array && field.layout.alignment == 1);
        let is_float = |field: &Field| field.layout.kind == Kind::Float;
        !(fits && vendor.offset == field.offset && is_float(&vendor) == is_float(field))
    });
    misplaced.map(|field| format!("has no {} at offset {}", field.name, field.offset)).collect()
}

fn counterpart(name: &str, vendors: &[Field], base: usize) -> Option<Field> {
    let plain = |name: &str| name.replace('_', "").to_lowercase();
    let synonyms = FIELD_NAMES.iter().filter(|(own, _)| *own == name).map(|(_, vendor)| *vendor);
    let names: Vec<_> = synonyms.chain([name]).map(plain).collect();
    vendors.iter().find_map(|vendor| match &vendor.layout.kind {
        Kind::Record(members) if vendor.name.starts_with("__bindgen_anon") => {
            counterpart(name, members, base + vendor.offset)
        }
        _ => names
            .contains(&plain(&vendor.name))
            .then(|| Field { offset: base + vendor.offset, ..vendor.clone() }),
    })
}

#[test]
fn each_kind_of_mistake_is_found() {
    let parse = |text: &str| {
        let mut declarations = Declarations::default();
        syn::parse_file(text).unwrap().items.iter().for_each(|item| declarations.add(item));
        declarations
    };
    let record = "struct S { a: u32, b: u32, c: u64 }";
    let theirs = parse(&format!("{record} const N: u32 = 1; extern {{ fn f(a: *mut S) -> i32; }}"));
    let is_refused = |name, declared: Declared, ours: &Declarations| {
        !differences((name, &declared), ours, &theirs).unwrap().is_empty()
    };
    assert!(is_refused("N", Declared::Constant(2), &theirs));
    for fields in ["b: u32, a: u32, c: u64", "x: u64, y: u32, z: u32", "a: u32, b: u32, c: u32"] {
        let ours = parse(&format!("struct S {{ {fields} }}"));
        assert!(is_refused("S", Declared::Type("S".into()), &ours), "{fields}");
    }
    for signature in ["() -> i32", "(a: *mut u64) -> i32", "(a: u32) -> i32", "(a: *mut S)"] {
        let ours = parse(&format!("{record} extern {{ fn f{signature}; }}"));
        let function = ours.functions["f"].clone();
        let declared = Declared::Function { function, is_required: true };
        assert!(is_refused("f", declared, &ours), "{signature}");
    }
}
