//! Slurm's compressed lists of hosts, such as `gpu-[008-011,014],login`.

use crate::endpoint::parse_host;

/// The list's first host, with its zero padding.
pub(super) fn first_host(list: &str) -> Option<String> {
    let (mut host, mut rest) = (String::new(), list);
    loop {
        let (text, tail) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
        host += text;
        let Some(bracketed) = tail.strip_prefix('[') else { return parse_host(&host) };
        let (ranges, after) = bracketed.split_once(']')?;
        let mut numbers = ranges.split([',', '-']);
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|c| c.is_ascii_digit());
        if !numbers.clone().all(is_number) {
            return None;
        }
        host += numbers.next()?;
        rest = after;
    }
}
