"""Prints AMD SMI's header, rebuilt from AMD's Cython bindings since no package has the original.

The bindings' declarations are C in all but punctuation. The enumerators' values are only in the
compiled module, which was built against the header.
"""

import re
from pathlib import Path

from rocm.bindings import amdsmi

TYPE = re.compile(r"( *)c(?:type)?def (struct|union|enum) (\w+):\n((?:\1    .*\n)+)")
ALIAS = re.compile(r"    ctypedef ([\w *]+)\n")
FUNCTION = re.compile(r"cdef (.*\)) (?:except|noexcept).*\n")


def declare(kind: str, name: str, members: list[str]) -> str:
    if name == "amdsmi_bdf_t":
        # Cython omits the widths of the bit fields that share this integer.
        members = [member for member in members if member == "uint64_t as_uint"]
    if kind == "enum":
        values = getattr(amdsmi, name)
        body = ", ".join(f"{member} = {int(values[member])}" for member in members)
    else:
        body = " ".join(f"{member};" for member in members if member != "pass")
    return f"typedef {kind} {name} {{ {body} }} {name};"


def main() -> None:
    text = Path(amdsmi.__file__).with_name("cyamdsmi.pxd").read_text()
    text = "".join(line for line in text.splitlines(True) if line.strip()[:1] not in ("", "#"))
    declarations = [(found.start(), f"typedef {found[1]};") for found in ALIAS.finditer(text)]
    declarations += [(found.start(), f"{found[1]};") for found in FUNCTION.finditer(text)]
    for found in TYPE.finditer(text):
        members = [line.strip() for line in found[4].splitlines()]
        declarations.append((found.start(), declare(found[2], found[3], members)))
    print("#include <stddef.h>\n#include <stdint.h>")
    print("\n".join(declaration for _, declaration in sorted(declarations)))


if __name__ == "__main__":
    main()
