//! Compiles a text through a driver, and disassembles what comes out.

use std::process::Command;

use symheap_gpu::Vendor;

pub struct Kernel {
    pub name: String,
    /// Each as its words, the opcode first.
    pub instructions: Vec<Vec<String>>,
    /// Of memory for each thread: spilled registers, and arrays that do not fit registers.
    pub local_bytes: usize,
    /// Of vector registers. On AMD they may go to accumulators instead of memory.
    pub spills: usize,
}

pub fn vendor(architecture: &str) -> Vendor {
    if architecture.starts_with("sm_") { Vendor::Nvidia } else { Vendor::Amd }
}

pub fn compile(name: &str, source: &str, architecture: &str) -> Result<Vec<Kernel>, String> {
    let is_nvidia = vendor(architecture) == Vendor::Nvidia;
    let compile = if is_nvidia { symheap_nvidia::compile } else { symheap_amd::compile };
    let image = compile(name, source, architecture).map_err(|fault| fault.to_string())?;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, image).unwrap();
    let read = |program: &str, option: &str| {
        let output = Command::new(program).arg(option).arg(file.path()).output();
        let output = output.unwrap_or_else(|_| panic!("run this under tests/toolchains"));
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    Ok(match is_nvidia {
        true => nvidia(&read("cuobjdump", "-res-usage"), &read("cuobjdump", "-sass")),
        false => amd(&read("llvm-readelf", "--notes"), &read("llvm-objdump", "-d")),
    })
}

fn number_after(text: &str, key: &str) -> usize {
    let (_, rest) = text.split_once(key).unwrap_or_else(|| panic!("no {key} in {text}"));
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

fn words(instruction: &str) -> Vec<String> {
    let unpredicated = instruction.split_whitespace().skip_while(|word| word.starts_with('@'));
    unpredicated.map(String::from).collect()
}

fn nvidia(usage: &str, code: &str) -> Vec<Kernel> {
    let kernel = |section: &str| {
        let name = section.lines().next().unwrap().trim();
        let (_, usage) = usage.split_once(&format!("Function {name}:")).unwrap();
        // Such as `/*0050*/  @P0 LDG.E R0, [R2.64] ;  /* 0x… */`
        let instruction = |line: &str| Some(words(line.split_once("*/")?.1.split_once(';')?.0));
        Kernel {
            name: name.to_owned(),
            instructions: section.lines().filter_map(instruction).collect(),
            local_bytes: number_after(usage, "STACK:") + number_after(usage, "LOCAL:"),
            spills: 0,
        }
    };
    code.split("Function : ").skip(1).map(kernel).collect()
}

fn amd(notes: &str, code: &str) -> Vec<Kernel> {
    let kernel = |entry: &str| {
        let (_, symbol) = entry.split_once(".symbol:").unwrap();
        let name = symbol.split_whitespace().next().unwrap().trim_end_matches(".kd");
        let (_, body) = code.split_once(&format!("<{name}>:\n")).unwrap();
        // Such as `global_load_dword v1, v0, s[0:1]  // 0000…`
        let instructions = body.lines().take_while(|line| line.starts_with('\t'));
        Kernel {
            name: name.to_owned(),
            instructions: instructions.filter_map(|l| Some(words(l.split_once("//")?.0))).collect(),
            local_bytes: number_after(entry, ".private_segment_fixed_size:"),
            spills: number_after(entry, ".vgpr_spill_count:"),
        }
    };
    notes.split("  - .agpr_count:").skip(1).map(kernel).collect()
}
