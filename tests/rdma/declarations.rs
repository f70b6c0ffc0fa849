//! Holds the constants, structs and signatures of the link and of IBGDA to rdma-core's headers, by
//! turning each into a C++ assertion.

use std::io::Write;
use std::process::{Command, Stdio};

use syn::{Attribute, Expr, Field, Item, Lit, ReturnType, Type};

const OURS: &str = concat!(
    include_str!("../../drivers/verbs/src/sys/mod.rs"),
    "mod records {",
    include_str!("../../drivers/verbs/src/sys/records.rs"),
    "} mod devx {",
    include_str!("../../drivers/ibgda/src/sys.rs"),
    "}"
);

/// `Shape<T>` forgets what a call or a load cannot tell: signs, enums and `const`.
const PRELUDE: &str = "
#include <infiniband/mlx5dv.h>
#include <cstddef>
#include <type_traits>
template <std::size_t> struct Integer;
template <class T> struct Plain {
    static constexpr bool is_integer = std::is_integral_v<T> || std::is_enum_v<T>;
    using type = std::conditional_t<is_integer, Integer<sizeof(std::conditional_t<is_integer, T, char>)>, T>;
};
template <class T> using Shape = typename Plain<std::remove_cv_t<T>>::type;
template <class T> struct Plain<T*> { using type = Shape<T>*; };
template <class T, std::size_t N> struct Plain<T[N]> { using type = Shape<T>* [N]; };
template <class R, class... A> struct Plain<R(A...)> { using type = Shape<R>*(Shape<A>*...); };
template <class A, class B> constexpr bool alike = std::is_same_v<Shape<A>, Shape<B>>;
template <class T> using Pointer = T*;
template <class T, std::size_t N> using Array = T[N];
template <class R, class... A> using Function = R (*)(A...);
using u8 = uint8_t; using u16 = uint16_t; using u32 = uint32_t; using u64 = uint64_t;
using usize = size_t; using c_int = int; using c_char = char; using c_void = void;
";

/// The union that stands for a part of this struct.
const UNION: (&str, &str) = ("rkey_or_operand", "ibv_send_wr");

fn number(expression: &Expr) -> u64 {
    match expression {
        Expr::Lit(syn::ExprLit { lit: Lit::Int(literal), .. }) => literal.base10_parse().unwrap(),
        Expr::Binary(shift) if matches!(shift.op, syn::BinOp::Shl(_)) => {
            number(&shift.left) << number(&shift.right)
        }
        _ => panic!("a constant must be a literal, or one that is shifted"),
    }
}

/// In C++, where `scope` goes before the names of structs.
fn spell(of: &Type, scope: &str) -> String {
    match of {
        Type::Ptr(pointer) => format!("Pointer<{}>", spell(&pointer.elem, "")),
        Type::Array(array) => {
            format!("Array<{}, {}>", spell(&array.elem, scope), number(&array.len))
        }
        Type::BareFn(function) => {
            let result = match &function.output {
                ReturnType::Default => "void".to_owned(),
                ReturnType::Type(_, result) => spell(result, ""),
            };
            let parameters = function.inputs.iter().map(|it| format!(", {}", spell(&it.ty, "")));
            format!("Function<{result}{}>", parameters.collect::<String>())
        }
        Type::Path(path) => {
            let name = path.path.segments.last().unwrap().ident.to_string();
            let is_ours = name.starts_with("ibv_") || name == UNION.0;
            format!("{}{name}", if is_ours { scope } else { "" })
        }
        _ => panic!("C has no such type"),
    }
}

/// The text within each `#[name(…)]`.
fn arguments<'a>(attributes: &'a [Attribute], name: &'a str) -> impl Iterator<Item = String> + 'a {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.filter(move |list| list.path.is_ident(name)).map(|list| list.tokens.to_string())
}

fn name_of(field: &Field) -> String {
    field.ident.as_ref().unwrap().to_string()
}

/// `field` is at `path` in our `record`.
fn place_assertions(record: &str, path: &str, field: &Field) -> String {
    let aliases: String = arguments(&field.attrs, "doc").collect();
    let mut names: Vec<_> = aliases.split('"').skip(1).step_by(2).map(String::from).collect();
    names.extend(names.is_empty().then(|| name_of(field)));
    let assert = |theirs| {
        format!(
            "static_assert(offsetof({record}, {theirs}) == offsetof(ours_{record}, {path}));
             static_assert(alike<decltype((({record}*)0)->{theirs}), {}>);\n",
            spell(&field.ty, "")
        )
    };
    names.into_iter().map(assert).collect()
}

fn items_of(source: &str) -> Vec<Item> {
    let flatten = |item| match item {
        Item::Mod(module) => module.content.map(|(_, items)| items).unwrap_or_default(),
        other => vec![other],
    };
    syn::parse_file(source).unwrap().items.into_iter().flat_map(flatten).collect()
}

/// Our records are declared again as `ours_…`, so that the compiler lays them out.
fn translate(source: &str) -> String {
    let mut text = PRELUDE.to_owned();
    let items = items_of(source);
    let members = |fields: &mut dyn Iterator<Item = &Field>| -> String {
        fields.map(|it| format!("{} {}; ", spell(&it.ty, "ours_"), name_of(it))).collect()
    };
    let unions = items.iter().filter_map(|item| match item {
        Item::Union(union) => Some(union),
        _ => None,
    });
    let [union] = unions.collect::<Vec<_>>()[..] else { panic!("there is one union") };
    text += &format!("union ours_{} {{ {} }};\n", UNION.0, members(&mut union.fields.named.iter()));
    for item in &items {
        text += &match item {
            Item::Const(it) => format!("static_assert({} == {});\n", it.ident, number(&it.expr)),
            Item::Type(it) => {
                format!("static_assert(alike<decltype(&{}), {}>);\n", it.ident, spell(&it.ty, ""))
            }
            Item::Struct(it) => {
                let record = it.ident.to_string();
                let is_aligned =
                    arguments(&it.attrs, "repr").any(|repr| repr.contains("align (8)"));
                let alignment = if is_aligned { "alignas(8)" } else { "" };
                let body = members(&mut it.fields.iter());
                let mut text = format!("struct {alignment} ours_{record} {{ {body} }};\n");
                for field in it.fields.iter().filter(|field| !name_of(field).starts_with('_')) {
                    let name = name_of(field);
                    if spell(&field.ty, "") != UNION.0 {
                        text += &place_assertions(&record, &name, field);
                        continue;
                    }
                    for arm in &union.fields.named {
                        text +=
                            &place_assertions(UNION.1, &format!("{name}.{}", name_of(arm)), arm);
                    }
                }
                if arguments(&it.attrs, "derive").any(|traits| traits.contains("Default")) {
                    let fits = if body.contains("_room") { ">=" } else { "==" };
                    text +=
                        &format!("static_assert(sizeof(ours_{record}) {fits} sizeof({record}));\n");
                }
                text
            }
            Item::Use(_) | Item::Union(_) | Item::Impl(_) => String::new(),
            _ => panic!("`sys` has a kind of item that this test cannot compare"),
        };
    }
    text
}

/// The compiler's complaints.
fn compare(source: &str) -> String {
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++17", "-fsyntax-only", "-w", "-x", "c++", "-"]);
    let mut child = compiler.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut input, text) = (child.stdin.take().unwrap(), translate(source));
    std::thread::spawn(move || input.write_all(text.as_bytes()));
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn every_declaration_agrees_with_the_headers() {
    let complaints = compare(OURS);
    assert!(complaints.is_empty(), "{complaints}");
}

#[test]
fn each_kind_of_mistake_is_found() {
    let mistakes = [
        ("IBV_SEND_INLINE: u32 = 1 << 3", "IBV_SEND_INLINE: u32 = 1 << 2"),
        ("_before_post: [usize; 12]", "_before_post: [usize; 11]"),
        ("pub length: u32", "pub length: u16"),
        ("_received: [u32; 7]", "_received: [u32; 5]"),
        ("fn(*mut ibv_cq, u32)", "fn(*mut ibv_qp, u32)"),
        ("u8, c_int, *mut u16", "u8, c_int, *mut u32"),
        ("_before: [u32; 5]", "_before: [u32; 4]"),
    ];
    let spoil = |source: String, (right, wrong)| source.replacen(right, wrong, 1);
    let complaints = compare(&mistakes.into_iter().fold(OURS.to_owned(), spoil));
    assert_eq!(
        complaints.matches("error: static assertion").count(),
        mistakes.len(),
        "{complaints}"
    );
}

#[test]
fn the_command_links_neither_library() {
    let program = std::env::var_os("TESTS_SYMHEAP").expect("set TESTS_SYMHEAP to the command");
    let needs =
        String::from_utf8(Command::new("ldd").arg(program).output().unwrap().stdout).unwrap();
    assert!(
        needs.contains("libc.") && !needs.contains("ibverbs") && !needs.contains("mlx5"),
        "{needs}"
    );
}

#[test]
fn the_real_libraries_export_every_function() {
    let open = |file| symheap_gpu::Library::open(&[file], &[]).unwrap();
    let (verbs, mlx5) = (open("libibverbs.so.1"), open("libmlx5.so.1"));
    assert!(verbs.address("doubles_calls").is_none(), "run this without the doubles");
    for item in items_of(OURS) {
        let Item::Type(function) = item else { continue };
        let name = function.ident.to_string();
        let library = if name.starts_with("mlx5") { &mlx5 } else { &verbs };
        assert!(library.address(&name).is_some(), "{}", library.lacks(name));
    }
}
