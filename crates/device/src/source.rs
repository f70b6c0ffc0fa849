//! Makes one text of a kernel and its headers, since not every run-time compiler takes includes.

use std::path::Path;

macro_rules! headers {
    ($($path:literal),+ $(,)?) => {
        &[$(($path, include_str!(concat!("../include/", $path)))),+]
    };
}

/// The path and the text of each file of the device header.
pub const HEADERS: &[(&str, &str)] = headers![
    "symheap.h",
    "symheap/copy.h",
    "symheap/far.h",
    "symheap/mlx5.h",
    "symheap/nic.h",
    "symheap/nic_access.h",
    "symheap/queue.h",
    "symheap/ring.h",
    "symheap/scope.h",
    "symheap/state.h",
    "symheap/team.h",
    "symheap/vendor.h",
    "symheap/vendor/amd.h",
    "symheap/vendor/musa.h",
    "symheap/vendor/nvidia.h",
    "symheap/view.h",
    "symheap/window.h",
];

/// Replaces each `#include` of one of `headers`, or of the device header, with that file's text.
/// As in C, a name is looked for beside the file that includes it first.
pub fn expand(source: &str, headers: &[(&str, &str)]) -> String {
    let mut text = String::new();
    append(&mut text, ("kernel", source), headers, &mut Vec::new());
    text
}

fn append<'a>(
    text: &mut String,
    (path, source): (&'a str, &'a str),
    headers: &[(&'a str, &'a str)],
    open: &mut Vec<&'a str>,
) {
    let find = |name: &str| {
        let known = |path: &Path| headers.iter().chain(HEADERS).find(|it| Path::new(it.0) == path);
        known(&Path::new(path).with_file_name(name)).or_else(|| known(Path::new(name))).copied()
    };
    open.push(path);
    *text += &format!("#line 1 \"{path}\"\n");
    for (index, line) in source.trim_start_matches('\u{feff}').lines().enumerate() {
        match included(line).and_then(find) {
            Some(header) if open.contains(&header.0) => text.push('\n'),
            Some(header) => {
                append(text, header, headers, open);
                *text += &format!("#line {} \"{path}\"\n", index + 2);
            }
            None => text.extend([line, "\n"]),
        }
    }
    open.pop();
}

fn included(line: &str) -> Option<&str> {
    let rest = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?;
    rest.trim_start().strip_prefix(['"', '<'])?.split(['"', '>']).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_include_is_found_however_it_is_typed_and_lines_keep_their_numbers() {
        let headers = [("a/b.h", "#include \"c.h\"\nb"), ("a/c.h", "#include \"b.h\"\nc")];
        let expected = "#line 1 \"kernel\"\n#line 1 \"a/b.h\"\n#line 1 \"a/c.h\"\n\nc\n\
                        #line 2 \"a/b.h\"\nb\n#line 2 \"kernel\"\n#include <other.h>\n";
        for include in ["#include \"a/b.h\"\n", "\u{feff}  # include<a/b.h> // why\r\n"] {
            assert_eq!(expand(&format!("{include}#include <other.h>"), &headers), expected);
        }
    }
}
